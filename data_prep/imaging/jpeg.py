"""Reads a JPEG file's markers, so that a decoder can be stopped below the lowest box."""

import struct
from dataclasses import dataclass

_BASELINE, _START_OF_SCAN, _END = (0xC0, 0xC1), 0xDA, b"\xff\xd9"
_METADATA = (*range(0xE1, 0xEE), 0xFE)
"""Without 0xE0 and 0xEE, which say how colours are stored."""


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
    at, frame, kept = 2, 0, [slice(0, 2)]
    while content.startswith(b"\xff\xd8") and at + 10 < len(content) and content[at] == 0xFF:
        if (marker := content[at + 1]) == _START_OF_SCAN:
            is_one_scan = frame and content[at + 4] == content[frame + 9]
            has_end = content.rfind(_END, at) > 0  # from `at` on, since a thumbnail has an end of its own
            return WholeJpeg(content, frame, (*kept, slice(at, None))) if is_one_scan and has_end else None
        frame = at if marker in _BASELINE else frame
        start, at = at, at + 2 + struct.unpack_from(">H", content, at + 2)[0]
        if marker not in _METADATA:
            kept.append(slice(start, at))
    return None
