"""What a person may add to a species' name: how many there were, their sex and their age."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from data_prep.schema.labels import SEPARATOR, is_animal, label_key

SEXES, AGES = ("female", "male"), ("adult", "subadult", "juvenile")
"""Those that Camtrap DP has. Any other word is kept as it is."""
HEADINGS = {
    "count": re.compile(
        r"count|number|quantity|abundance|howmany|(group|herd)size"
        r"|(n|no|num|number|total)?(of)?(individuals?|indiv|animals)(count|number)?"
    ),
    "sex": re.compile(r"sex|gender"),
    "age": re.compile(r"age|lifestage|age(class|group)"),
}
"""The headings of each detail's columns, in lower case and without spaces."""
OF_A_DETAIL = re.compile(r"(?i)(?<![a-z])(sex|age|gender|(fe)?males|adults|juveniles|individuals|count)(?![a-z])")
"""Finds a heading that tells of a detail, even if it is none of those."""
_SPELLINGS = {"f": "female", "m": "male", "\N{FEMALE SIGN}": "female", "\N{MALE SIGN}": "male"}
_SPELLINGS |= {"ad": "adult", "juv": "juvenile", "sub-adult": "subadult", "sub adult": "subadult"}
_NOT_GIVEN = frozenset({"", "na", "n/a", "nan", "null", "none", "-", "?", "u", "unk", "unknown", "undetermined"})
_COUNT = re.compile(r"[>~]?(\d{1,6})([.,]0{1,2})? ?\+?")


class Details(NamedTuple):
    """The details of one species in one file. Each is empty where it was not given."""

    count: str = ""  # type: ignore[assignment]
    sex: str = ""
    age: str = ""

    @classmethod
    def typed(cls, count: str, sex: str, age: str) -> Self:
        """Return cells in their usual spelling. Raises ValueError for a count that is not one."""
        number = _COUNT.fullmatch(count.strip())
        if not number and label_key(count) not in _NOT_GIVEN:
            raise ValueError(f"the count '{count[:40]}' is not a whole number")
        return cls(str(int(number[1]) or "") if number else "", _word(sex), _word(age))

    def with_gaps_from(self, earlier: "Details") -> "Details":
        return Details._make(own or other for own, other in zip(self, earlier, strict=True))

    def beside(self, other: "Details") -> "Details":
        """Return the details of these animals together with others of their species, as for a row of each sex."""
        count = sum(int(own.count or 0) for own in (self, other))
        return Details(str(count or ""), words_of([self.sex, other.sex]), words_of([self.age, other.age]))


NO_DETAILS = Details()


def words_of(cells: Iterable[str]) -> str:
    """Return each sex or age that these cells name, once."""
    return ", ".join(sorted({word for cell in cells for word in cell.split(", ") if word}))


def as_cells(labels: Sequence[str], details: Mapping[str, Details]) -> Details:
    """Return a table's three cells. With several labels, each cell has a part for each, joined by `|`."""
    columns = zip(*(details.get(label, NO_DETAILS) for label in labels), strict=True)
    return Details(*(SEPARATOR.join(parts) if any(parts) else "" for parts in columns))


def in_cells(labels: Sequence[str], cells: Sequence[str]) -> dict[str, Details]:
    """Return the details of each label that has some. Raises ValueError unless it is clear whose they are."""
    if not any(cell.count(SEPARATOR) == len(labels) - 1 for cell in cells if cell):
        labels = list(filter(is_animal, labels)) or labels
    columns = [cell.split(SEPARATOR) if label_key(cell) not in _NOT_GIVEN else [""] * len(labels) for cell in cells]
    if any(len(parts) != len(labels) for parts in columns):
        raise ValueError(
            f"it has {len(labels)} label(s), so its count, sex and age each need that many parts, joined by |"
        )
    details: dict[str, Details] = {}
    for label, *parts in zip(labels, *columns, strict=True):
        details[label] = details.get(label, NO_DETAILS).beside(Details.typed(*parts))
    return {label: own for label, own in details.items() if any(own)}


def _word(cell: str) -> str:
    if label_key(cell) in _NOT_GIVEN:
        return ""
    keys = [key.strip() for key in re.split(r"[,;/&+]| and ", label_key(cell))]
    plain = (key.removesuffix("s") if key.removesuffix("s") in (*SEXES, *AGES) else key for key in keys)
    return words_of(_SPELLINGS.get(key.rstrip("."), key) for key in plain if key not in _NOT_GIVEN)
