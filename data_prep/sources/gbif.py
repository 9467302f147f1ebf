"""Complete scientific names from GBIF's backbone. Each name is asked about once."""

import json
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlencode

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.io.disk_cache import open_cache
from data_prep.io.web import FetchError, Web
from data_prep.schema.taxonomy import Taxon, make_taxon

API = "https://api.gbif.org/v2"


def match_names(names: Iterable[str], api: str, cache_folder: Path) -> dict[str, Taxon]:
    """Return each name's taxon. It is empty without an exact match, since a near one is worse than none."""
    web = Web()
    with open_cache(cache_folder / "gbif.sqlite") as cache:
        known: dict[str, Taxon] = cache.items()
        for name in progress("Asking GBIF", sorted(set(names) - known.keys()), unit="name"):
            known[name] = _match(web, api, name)
            cache.put(name, known[name])
    return known


def _match(web: Web, api: str, name: str) -> Taxon:
    is_v2 = api.rstrip("/").endswith("/v2")  # a recipe may name a copy of the older API
    query = urlencode({"scientificName" if is_v2 else "name": name, "kingdom": "Animalia", "strict": "true"})
    try:
        answer = json.loads(web.get(f"{api.rstrip('/')}/species/match?{query}", 10**6))
        diagnostics = answer["diagnostics"] if is_v2 else answer
        names = {item["rank"].lower(): item["name"] for item in answer.get("classification", ())} if is_v2 else answer
        is_exact = diagnostics["matchType"] == "EXACT"
        # The name exists more than once. Version 1 says so only in its note.
        is_homonym = "MULTIPLE_MATCHES_SAME_CONFIDENCE" in diagnostics.get("processingFlags", ())
        is_homonym |= "multiple equal matches" in str(diagnostics.get("note")).lower()
    except (FetchError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{api} gave no usable answer for '{name}' ({error}). Try again later, or remove data.gbif."
        ) from error
    return make_taxon(names) if is_exact else make_taxon({}, name, "genus") if is_homonym else {}
