"""What can be told and done from a JPEG file's markers, without decoding it."""

import struct
from dataclasses import dataclass

_BASELINE, _START_OF_SCAN, _END = (0xC0, 0xC1), 0xDA, b"\xff\xd9"


@dataclass(frozen=True)
class WholeJpeg:
    """A file that is stored top to bottom in one scan, and was not cut short."""

    content: bytes
    _height_at: int

    def top(self, rows: int) -> bytes:
        """The same file, claiming to be only this high, so that a decoder stops there."""
        return self.content[: self._height_at] + struct.pack(">H", rows) + self.content[self._height_at + 2 :]


def whole_jpeg(content: bytes) -> WholeJpeg | None:
    at, frame = 2, None
    while content.startswith(b"\xff\xd8") and at + 10 < len(content) and content[at] == 0xFF:
        if content[at + 1] == _START_OF_SCAN:
            is_one_scan = frame is not None and content[at + 4] == content[frame + 9]
            # From `at` on, since a thumbnail before it has an end of its own.
            return WholeJpeg(content, frame + 5) if frame and is_one_scan and content.rfind(_END, at) > 0 else None
        if content[at + 1] in _BASELINE:
            frame = at
        at += 2 + struct.unpack_from(">H", content, at + 2)[0]
    return None
