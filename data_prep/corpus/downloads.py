"""Bring images that are listed by URL into a folder, once."""

from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.imaging.images import open_image
from data_prep.imaging.media_files import MOST_IMAGE_BYTES, UnreadableImageError
from data_prep.io.disk_cache import open_cache
from data_prep.io.storage import atomic
from data_prep.io.web import FetchError, Web
from data_prep.schema.records import download_name

MOST_FAILURES_IN_A_ROW = 24
_MOST_FAILURES_BEFORE_ANY_SUCCESS = 200


def download(
    urls: Sequence[str], folder: Path, connections: int, failures: Path | None = None, retry: bool = True
) -> dict[str, str]:
    """Download the images that `folder` lacks. Returns why each address that could not be had failed.

    Those reasons are kept in the cache file `failures`. Without `retry` they stand, so that a server's faults cannot
    change a run's data.
    """
    names = {download_name(url): url for url in urls}
    with open_cache(failures) as cache:
        remembered: dict[str, str] = cache.items()
        failed = {} if retry else {name: reason for name, reason in remembered.items() if name in names}
        # In the order of their hashes, so that one dead folder or host is not taken for an outage.
        absent = sorted(name for name in names if name not in failed and not (folder / name).exists())
        failed |= _fetch_all({name: names[name] for name in absent}, folder, connections, len(names) - len(absent))
        for name in remembered.keys() - failed.keys():
            cache.delete(name)
        for name, reason in failed.items():
            cache.put(name, reason)
    return {names[name]: reason for name, reason in failed.items()}


def _fetch_all(urls: dict[str, str], folder: Path, connections: int, done: int) -> dict[str, str]:
    web, waiting = Web(), iter(urls)
    failed: dict[str, str] = {}
    running: dict[Future[None], str] = {}
    in_a_row, has_succeeded = 0, done > 0
    with ThreadPoolExecutor(connections) as pool, progress("Downloading", total=done + len(urls), done=done) as bar:
        try:
            while True:
                for name in islice(waiting, connections - len(running)):
                    running[pool.submit(_fetch, web, urls[name], folder / name)] = name
                if not running:
                    return failed
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    name = running.pop(future)
                    bar.update()
                    try:
                        future.result()
                        in_a_row, has_succeeded = 0, True
                    except FetchError as error:
                        failed[name] = f"download failed: {error}"
                        in_a_row += error.is_transient
                        is_hopeless = not has_succeeded and len(failed) >= _MOST_FAILURES_BEFORE_ANY_SUCCESS
                        if in_a_row >= MOST_FAILURES_IN_A_ROW or is_hopeless:
                            raise UserError(
                                f"Downloads keep failing; the last was {urls[name].partition('?')[0]} ({error}). Check "
                                "the address and the network, and run the same command again: what has arrived is kept."
                            ) from error
        finally:
            web.cancel()


def _fetch(web: Web, url: str, target: Path) -> None:
    content = web.get(url, MOST_IMAGE_BYTES)
    try:
        open_image(content)  # or a login page would be cached for good
    except UnreadableImageError as error:
        raise FetchError(str(error), is_transient=False) from error
    with atomic(target) as partial:
        partial.write_bytes(content)
