"""Lists openly licensed, research-grade photos of a corpus's species, through iNaturalist's API.

iNaturalist asks for at most 60 requests a minute and 10,000 a day. A class takes two or three, once.
"""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlencode

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import progress
from data_prep.io.disk_cache import DiskCache, open_cache
from data_prep.io.web import FetchError, Web, is_url
from data_prep.schema.records import Record
from data_prep.schema.taxonomy import Taxon, contains, lowest_rank, scientific_name
from data_prep.sources.source import PhotoRequest

API = "https://api.inaturalist.org/v1"
SECONDS_BETWEEN_REQUESTS = 1.0
MOST_PHOTOS = 20_000
"""At 500 px they come to about 2 GB, which is within iNaturalist's limit on downloads in an hour."""
_PER_PAGE, _PER_OBSERVER = 200, 5
_ANIMALIA = 1
_ALIVE = {"term_id": 17, "term_value_id": 18}
_DEAD, _EVIDENCE, _ORGANISM = 19, 22, 24


class _Photo(TypedDict):
    id: int
    observation: int
    observer: int
    url: str
    licence: str
    credit: str


def list_photos(request: PhotoRequest, classes: Mapping[str, Taxon], cache_file: Path) -> list[Record]:
    """Return a record for each photo of these classes, by label. What was listed once is listed for good."""
    # A class such as `fox` or `bird` stands for a few local species, which its taxon does not tell.
    names = {
        label: scientific_name(taxon)
        for label, taxon in classes.items()
        if lowest_rank(taxon) in ("genus", "species") and not any(contains(taxon, other) for other in classes.values())
    }
    if not names:
        raise UserError("Photos from iNaturalist need the classes' scientific names. Add data.taxonomy.")
    most, found = min(request.per_class, max(MOST_PHOTOS // len(names), 1)), {}
    with open_cache(cache_file, waits=True) as cache:
        client = _Client(request, cache)
        for label in progress("Asking iNaturalist", sorted(names), unit="class"):
            found[label] = list(islice(client.photos(names[label]), most))
    uses = Counter(photo["id"] for photos in found.values() for photo in photos)
    records = [_record(photo, label) for label, photos in found.items() for photo in photos if uses[photo["id"]] == 1]
    if not records:
        raise UserError(
            f"iNaturalist has no such photo of {name_some(names.values())}. Check data.taxonomy and `licences`."
        )
    if lacking := sorted(classes.keys() - {record.labels[0] for record in records}):
        caveat(
            f"No photo of {name_some(lacking, 10)} is fetched, so the gap leaves them out. A class needs a species or "
            "a genus of its own in the taxonomy, under a name that iNaturalist knows."
        )
    return sorted(records, key=lambda record: record.file)


class _Client:
    def __init__(self, request: PhotoRequest, cache: DiskCache) -> None:
        self._request, self._cache, self._web = request, cache, Web()
        self._next_at = 0.0

    def photos(self, name: str) -> Iterator[_Photo]:
        """Yield one photo of each observation, first of those that are marked as alive, and a few by each observer."""
        taxa = self._ask("taxa", {"q": name, "is_active": "true"}, lambda results: _taxa_named(name, results))
        if not taxa:
            return
        query = {"taxon_id": taxa[0], "quality_grade": "research", "photo_license": ",".join(self._request.licences)}
        query |= {"photos": "true", "per_page": _PER_PAGE}
        seen, by_observer = set(), Counter[int]()
        for narrowed in (query | _ALIVE, query):
            for photo in self._ask("observations", narrowed, self._usable):
                if photo["observation"] not in seen and by_observer[photo["observer"]] < _PER_OBSERVER:
                    seen.add(photo["observation"])
                    by_observer[photo["observer"]] += 1
                    yield photo

    def _ask(self, path: str, query: Mapping[str, object], keep: Callable[[list[Any]], list[Any]]) -> list[Any]:
        """Return what `keep` takes from a request's results, which is all that is cached."""
        api, asked = self._request.api or API, f"{path}?{urlencode(query)}"
        if (kept := self._cache.get(asked)) is None:
            time.sleep(max(self._next_at - time.monotonic(), 0))
            try:
                kept = keep(json.loads(self._web.get(f"{api.rstrip('/')}/{asked}", 200 * 10**6))["results"])
            except (FetchError, AttributeError, KeyError, TypeError, ValueError) as error:
                raise UserError(
                    f"{api} gave no usable answer ({error}). Run the same command later, since what has arrived is "
                    "kept; or go on without clean photos, and so without a gap, by --set data.clean="
                ) from error
            self._next_at = time.monotonic() + SECONDS_BETWEEN_REQUESTS
            self._cache.put(asked, kept)
        return list(kept)

    def _usable(self, observations: list[Any]) -> list[_Photo]:
        usable = []
        for seen in observations:
            photos = [
                photo for photo in seen.get("photos") or () if photo.get("license_code") in self._request.licences
            ]
            if photos and is_url(photos[0].get("url") or "") and _shows_a_live_animal(seen):
                photo = photos[0]
                usable.append(
                    _Photo(
                        id=int(photo["id"]),
                        observation=int(seen["id"]),
                        observer=int(seen["user"]["id"]),
                        url=re.sub(r"/square(?=\.\w*(\?|$))", "/medium", photo["url"]),
                        licence=photo["license_code"],
                        credit=f"{photo['attribution']}, https://www.inaturalist.org/observations/{seen['id']}",
                    )
                )
        return usable


def _taxa_named(name: str, taxa: list[Any]) -> list[int]:
    """Return the id of the one animal taxon that has this name, or else had it. A search also gives near names."""
    animals = [taxon for taxon in taxa if _ANIMALIA in (taxon.get("ancestor_ids") or ())]
    for key in ("name", "matched_term"):
        named = [taxon for taxon in animals if str(taxon.get(key)).casefold() == name.casefold()]
        # A genus may have a subgenus of its own name, and a species a complex.
        if named := [taxon for taxon in named if taxon.get("rank") not in ("subgenus", "complex")]:
            return [int(named[0]["id"])] if len(named) == 1 else []
    return []


def _shows_a_live_animal(observation: Mapping[str, Any]) -> bool:
    notes = [
        (note.get("controlled_attribute_id"), note.get("controlled_value_id"))
        for note in observation.get("annotations") or ()
    ]
    is_sign = any(kind == _EVIDENCE and value != _ORGANISM for kind, value in notes)  # such as a track, or scat
    return observation["quality_grade"] == "research" and not is_sign and all(value != _DEAD for _, value in notes)


def _record(photo: _Photo, label: str) -> Record:
    return Record(
        f"{photo['id']}.jpg",
        Path(),
        domain="clean",
        labels=(label,),
        observation=str(photo["observation"]),
        url=photo["url"],
        licence=photo["licence"],
        credit=photo["credit"],
    )
