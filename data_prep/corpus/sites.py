"""Renames sites, and keeps the site ids of several corpora apart."""

from collections.abc import Mapping, Sequence

from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from data_prep.schema.labels import label_key
from data_prep.schema.records import Record


class SiteNames:
    """Gives each site a unique id. One that an earlier corpus has used becomes `<corpus>/<id>`."""

    def __init__(self) -> None:
        self.ties: dict[str, str] = {}
        """Sites that may be an earlier one under the same id, and so must go to its split."""
        self._of_corpus: dict[tuple[str, str], str] = {}
        self._first: dict[str, tuple[str, bool]] = {}

    def apart(self, records: Sequence[Record], source: str, corpus: str | None) -> list[Record]:
        names, doubtful = {}, []
        for site in sorted({record.site for record in records if record.site}):
            key = corpus or source, label_key(site)
            if key not in self._of_corpus:
                first, is_declared = self._first.get(key[1], ("", False))
                self._of_corpus[key] = f"{key[0]}/{site}" if first else site
                if not first:
                    self._first[key[1]] = site, corpus is not None
                elif not (corpus and is_declared):
                    self.ties[self._of_corpus[key]] = first
                    doubtful.append(site)
            names[site] = self._of_corpus[key]
        if doubtful:
            caveat(
                f"{source} uses site ids of an earlier source ({name_some(doubtful)}). They count as other sites, but "
                "go to the same split in case they are not. Give the sources one `corpus` name if they share sites, "
                "and different ones if not."
            )
        return at_sites(records, names)


def at_sites(records: Sequence[Record], names: Mapping[str, str]) -> list[Record]:
    """Return the records with their sites renamed. A site that is not in `names` stays."""
    changed = {site: name for site, name in names.items() if site != name}
    return [record._replace(site=changed[record.site]) if record.site in changed else record for record in records]
