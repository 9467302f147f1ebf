"""Reads a JPEG file's markers, to find its picture without its metadata, and to stop a decoder below a box."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

_BASELINE, _START_OF_SCAN, _END = (0xC0, 0xC1), 0xDA, b"\xff\xd9"
_METADATA = (*range(0xE1, 0xEE), 0xFE)
"""Without 0xE0 and 0xEE, which say how colours are stored."""
_APPLICATIONS = range(0xE0, 0xF0)


@dataclass(frozen=True)
class WholeJpeg:
    """A file that is stored top to bottom in one scan, and was not cut short."""

    content: bytes
    _frame_at: int
    _kept: tuple[slice, ...]
    """All but its metadata, which takes longer to parse than a few rows take to decode."""

    def top(self, rows: int) -> bytes:
        """Return the same file with a header that claims only this many rows, so that a decoder stops there."""
        content, at = memoryview(self.content), self._frame_at + 5
        return b"".join(
            b"".join([content[part.start : at], struct.pack(">H", rows), content[at + 2 : part.stop]])
            if part.start == self._frame_at
            else content[part]
            for part in self._kept
        )


def whole_jpeg(content: bytes) -> WholeJpeg | None:
    """Parse a baseline JPEG's markers. Return None for any other file, and for one that was cut short."""
    frame, kept = 0, [slice(0, 2)]
    for marker, part in _segments(content):
        if marker == _START_OF_SCAN:
            is_one_scan = frame and content[part.start + 4] == content[frame + 9]
            has_end = content.rfind(_END, part.start) > 0  # from the scan on, since a thumbnail has an end of its own
            return WholeJpeg(content, frame, (*kept, slice(part.start, None))) if is_one_scan and has_end else None
        frame = part.start if marker in _BASELINE else frame
        if marker not in _METADATA:
            kept.append(part)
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
