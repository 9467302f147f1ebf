import pytest
from distributed import LocalCluster

from data_prep.common.errors import UserError
from tests.data_prep.shards.test_shards import contents, prepare


@pytest.mark.slow
def test_a_dask_cluster_writes_the_same_shards(corpus, tmp_path):
    here = prepare(corpus / "labels.json", tmp_path / "here")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        there = prepare(corpus / "labels.json", tmp_path / "there", scheduler=cluster.scheduler_address)
        with cluster.get_client() as client:
            done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert contents(there.folder) == contents(here.folder)
    assert sum(done.values()) == len(here.manifest["shards"])


def test_a_scheduler_that_is_no_address_is_explained(corpus, tmp_path):
    with pytest.raises(UserError, match=r"No Dask scheduler.*remove machine\.scheduler"):
        prepare(corpus / "labels.json", tmp_path / "data", scheduler="nonsense://127.0.0.1")
