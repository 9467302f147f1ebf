"""Text that a spreadsheet would run as a formula is written with an apostrophe before it, which reading drops."""

import re

FORMULA = r"'*[=+\-@\t\r]"
NUMBER = r"[+-]?\d+(\.\d+)?"
_ESCAPED = re.compile(f"'{FORMULA}")


def escaped(cell: str) -> str:
    return f"'{cell}" if re.match(FORMULA, cell) and not re.fullmatch(NUMBER, cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _ESCAPED.match(cell) else cell
