"""Keeps a site the same site through another letter case or a renamed folder."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from data_prep.catalogue.database import AMONG, Catalogue, listed
from data_prep.common.progress import log
from data_prep.schema.labels import label_key


def site_spellings(catalogue: Catalogue) -> dict[str, str]:
    """Return the name of each known site, by its `label_key`."""
    return dict(catalogue.rows("SELECT key, name FROM sites"))


def first_names(catalogue: Catalogue) -> dict[str, str]:
    """Return the name that each renamed site had first, under which it keeps its split."""
    return dict(catalogue.rows("SELECT name, formerly FROM sites WHERE formerly != '' ORDER BY rowid"))


def add_sites(catalogue: Catalogue, names: Iterable[str], formerly: Mapping[str, str] | None = None) -> None:
    """Note the sites that are new. A known one keeps its spelling."""
    rows = [(label_key(name), name, (formerly or {}).get(name, "")) for name in sorted(names) if name]
    catalogue.write("INSERT OR IGNORE INTO sites VALUES (?, ?, ?)", rows)


def meet_sites(catalogue: Catalogue, site_of_picture: Mapping[str, str]) -> None:
    """Note these pictures' sites. A new one that has taken a known site's pictures is that site, renamed."""
    present = set(site_of_picture.values())
    new = present - set(site_spellings(catalogue).values())
    arrivals = listed(picture for picture, site in site_of_picture.items() if site in new)
    earlier_site = dict(
        catalogue.rows(f"SELECT picture, site FROM files WHERE picture {AMONG} ORDER BY rowid", arrivals)
    )
    came_from = defaultdict[str, Counter[str]](Counter)
    for picture, site in earlier_site.items():
        came_from[site_of_picture[picture]][site] += 1
    origins = {site: counts.most_common(1)[0][0] for site, counts in came_from.items()}

    # A site that has been divided, as by a finer site pattern, was not one camera.
    heirs, firsts, formerly = Counter(origins.values()), first_names(catalogue), {}
    for site, origin in origins.items():
        if origin and origin not in present and heirs[origin] == 1:
            log.info("The site '%s' has the frames of '%s', and so takes its place in the split.", site, origin)
            formerly[site] = firsts.get(origin, origin)
    add_sites(catalogue, new, formerly)
