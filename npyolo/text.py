"""Text for terminals, file names and CSV. Class names and paths come from users, and stay text in all of them."""

import io
import re
from collections.abc import Sequence
from typing import Any

# Control characters, line separators, the marks that reorder text, and halves of surrogate pairs.
_UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_WINDOWS_DEVICE = r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)"
_NAME_BYTES = 180  # File systems allow 255, and a number, a suffix and a temporary name need room.


def printable(text: object) -> str:
    """`text` on one line, with what could steer a terminal written as an escape, such as \\x1b."""
    text = str(text)
    return text if text.isprintable() else re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def file_name(text: str) -> str:
    """`text` as one visible file name that Linux, macOS and Windows all accept. It cannot leave its folder."""
    name = re.sub(r'[<>:"/\\|?*]', "_", re.sub(_UNPRINTABLE, "_", text))
    name = name.encode()[:_NAME_BYTES].decode(errors="ignore")
    name = re.sub(r"^\.|[. ]$", "_", name)
    return f"_{name}" if not name or re.match(_WINDOWS_DEVICE, name) else name


def numbered(name: str, number: int, mark: str = "-") -> str:
    """name, name-2, name-3 and so on."""
    return name if number == 1 else f"{name}{mark}{number}"


def spreadsheet_cell(text: str) -> str:
    """`text` as a CSV field that a spreadsheet does not take for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(rows: list[dict[str, Any]]) -> str:
    """Rows that have the same keys, under those as headings."""
    import csv

    text, lines = io.StringIO(), [list(rows[0]) if rows else [], *(row.values() for row in rows)]
    cells = ([spreadsheet_cell(cell) if isinstance(cell, str) else cell for cell in line] for line in lines)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """The rows as lines. `sides` has < for a column that is flush left and > for one flush right; its last repeats."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(sides.ljust(len(widths), sides[-1]), widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]
