"""Reads a JPEG file's markers, to find its picture without its metadata, and to stop a decoder below a box."""

import struct
from collections.abc import Iterator

_BASELINE, _START_OF_SCAN, _END = (0xC0, 0xC1), 0xDA, b"\xff\xd9"
_METADATA = (*range(0xE1, 0xEE), 0xFE)
"""Without 0xE0 and 0xEE, which say how colours are stored."""
_APPLICATIONS = range(0xE0, 0xF0)


def whole_jpeg(content: bytes, claimed_rows: int) -> bytes | None:
    """Return a whole JPEG under a header that claims only some of its rows, so that a decoder stops there.

    Return None unless the file is stored top to bottom in one scan, and was not cut short.
    """
    header, channels = bytearray(content[:2]), None
    for marker, part in _segments(content):
        if marker == _START_OF_SCAN:
            is_one_scan = content[part.start + 4] == channels
            has_end = content.rfind(_END, part.start) > 0  # from the scan on, since a thumbnail has an end of its own
            return b"".join([header, memoryview(content)[part.start :]]) if is_one_scan and has_end else None
        if marker in _BASELINE:
            height_at, channels = part.start + 5, content[part.start + 9]
            header += content[part.start : height_at] + struct.pack(">H", claimed_rows)
            header += content[height_at + 2 : part.stop]
        elif marker not in _METADATA:  # metadata takes longer to parse than a few rows take to decode
            header += content[part]
    return None


def coded_picture(content: bytes) -> tuple[bytes, bytes] | None:
    """Return a JPEG's tables and its coded pixels, which no editor of metadata changes. None for any other file."""
    tables: list[bytes] = []
    for marker, part in _segments(content):
        if marker == _START_OF_SCAN:
            end = content.find(_END, part.stop)  # programs add trailers after it
            return b"".join(sorted(tables)), content[part.stop : end if end > 0 else None]
        if marker not in _APPLICATIONS and marker not in _METADATA:
            tables.append(content[part])
    return None


def _segments(content: bytes) -> Iterator[tuple[int, slice]]:
    at = 2
    while content.startswith(b"\xff\xd8") and at + 10 < len(content) and content[at] == 0xFF:
        stop = at + 2 + struct.unpack_from(">H", content, at + 2)[0]
        yield content[at + 1], slice(at, stop)
        at = stop
