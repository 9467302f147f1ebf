import pytest

from data_prep.common.errors import UserError
from data_prep.schema.taxonomy import taxonomic_name
from data_prep.sources.taxonomy_files import read_taxonomy
from tests.builders import put


def test_prompts_follow_bioclips_form(corpus):
    taxa = read_taxonomy(corpus / "taxonomy.csv")
    assert [taxonomic_name(label, taxa.get(label, {})) for label in ("fox", "frog", "jay", "sea_otter")] == [
        "Animalia Chordata Mammalia Carnivora Canidae Vulpes vulpes with common name red fox",
        "Animalia Chordata Amphibia Anura Ranidae with common name true frog",
        "Animalia Chordata Aves Passeriformes Corvidae Cyanocitta cristata with common name blue jay",
        "sea otter",
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("fox,Vulpes\nFox,Urocyon\n", "line 3.*another taxonomy"), (",Vulpes\n", "line 2.*empty"), ("", "names no taxa")],
)
def test_bad_taxonomies_are_explained(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        read_taxonomy(put(tmp_path / "t.csv", "label,genus\n" + rows))
