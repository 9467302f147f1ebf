"""Complete scientific names from GBIF's backbone. Each name is asked about once."""

import json
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlencode

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.io.storage import write_json
from data_prep.io.user_files import read_json
from data_prep.io.web import FetchError, Web
from data_prep.schema.taxonomy import Taxon, make_taxon

API = "https://api.gbif.org/v1"


def match_names(names: Iterable[str], api: str, cache: Path) -> dict[str, Taxon]:
    """An empty taxon for a name without an exact match: a near one is worse than none."""
    known: dict[str, Taxon] = read_json(cache) if cache.exists() else {}
    web = Web()
    for name in progress("Asking GBIF", sorted(set(names) - known.keys()), unit="name"):
        query = urlencode({"name": name, "kingdom": "Animalia", "strict": "true"})
        try:
            answer = json.loads(web.get(f"{api.rstrip('/')}/species/match?{query}", 10**6))
            is_exact = answer["matchType"] == "EXACT"
            is_homonym = "multiple equal matches" in str(answer.get("note")).lower()  # it exists, more than once
        except (FetchError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{api} gave no usable answer for '{name}' ({error}). Try again later, or remove data.gbif."
            ) from error
        known[name] = make_taxon(answer) if is_exact else make_taxon({}, name, "genus") if is_homonym else {}
        write_json(cache, known)
    return known
