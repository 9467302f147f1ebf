"""Escapes text that a spreadsheet would run as a formula."""

import re

FORMULA = r"'*[=+\-@\t\r]"
NUMBER = r"[+-]?\d+(\.\d+)?"
_ESCAPED = re.compile(f"'{FORMULA}")


def escaped(cell: str) -> str:
    """Put an apostrophe before text that starts like a formula and is not a number."""
    return f"'{cell}" if re.match(FORMULA, cell) and not re.fullmatch(NUMBER, cell) else cell


def unescaped(cell: str) -> str:
    """Drop the apostrophe that `escaped` added."""
    return cell[1:] if cell[:1] == "'" and _ESCAPED.match(cell) else cell
