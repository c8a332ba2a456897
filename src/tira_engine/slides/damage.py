"""Damage that decoders pass over in silence, found in the compressed bytes of a stored tile.

A failed copy leaves zeros or foreign bytes in a file. JPEG 2000, WebP and JPEG XR have no checksum,
and decode those into a pattern that an encoder would take for tissue.
"""

import re
import struct
from collections.abc import Iterator

_JP2_BOX, _CODESTREAM = b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"
_CODING_STYLE, _TILE_PART, _DATA, _END = b"\xff\x52", b"\xff\x90", b"\xff\x93", b"\xff\xd9"
# Coded data never hold a byte over 0x8F after 0xFF, except for the two marks around a packet's
# header. Random bytes do so about once in 600.
_PACKET_MARK, _FORBIDDEN = re.compile(rb"(?s)\xff\x91\0\x04.."), re.compile(rb"\xff[\x90\x93-\xff]")
_MOST_ZEROS_IN_JPEG_2000 = 256
# These two code flat glass as runs of zeros, of up to some hundred bytes in a large tile.
_WEBP_AND_JPEG_XR, _MOST_ZEROS_IN_THOSE = (b"RIFF", b"II\xbc"), 2048


def require_sound_stream(data: bytes) -> None:
    """Raise ValueError if these bytes cannot be what an encoder wrote. Unknown codecs pass."""
    if data.startswith((_JP2_BOX, _CODESTREAM)):
        try:
            is_damaged = _is_damaged_jpeg_2000(data[data.index(_CODESTREAM) :])
        except (struct.error, LookupError, ValueError):
            is_damaged = True
    else:
        is_damaged = data.startswith(_WEBP_AND_JPEG_XR) and bytes(_MOST_ZEROS_IN_THOSE) in data
    if is_damaged:
        raise ValueError("its compressed data were overwritten")


def _is_damaged_jpeg_2000(stream: bytes) -> bool:
    header = _markers(stream, 2, until=_TILE_PART)
    layers, levels = struct.unpack_from(">HxB", stream, header[_CODING_STYLE] + 6)
    # A packet with nothing in it may be one zero byte, and blank glass is all such packets.
    zeros = bytes(_MOST_ZEROS_IN_JPEG_2000 + 4 * layers * (levels + 1))
    return any(
        zeros in part or _FORBIDDEN.search(_PACKET_MARK.sub(b"", part))
        for part in _coded_parts(stream, header[_TILE_PART])
    )


def _coded_parts(stream: bytes, start: int) -> Iterator[bytes]:
    """The data of each tile-part, without its header."""
    while start < len(stream) and not stream.startswith(_END, start):
        # A length of 0 means that the part runs to the end.
        (length,) = struct.unpack_from(">I", stream, start + 6)
        end = start + length if length else stream.rindex(_END)
        yield stream[_markers(stream, start, until=_DATA)[_DATA] + 2 : end]
        start = end


def _markers(stream: bytes, at: int, until: bytes) -> dict[bytes, int]:
    """Where each marker of a header lies, up to the one that ends it."""
    places = {stream[at : at + 2]: at}
    while until not in places:
        if stream[at] != 0xFF:
            raise ValueError("not a marker")
        at += 2 + struct.unpack_from(">H", stream, at + 2)[0]
        places[stream[at : at + 2]] = at
    return places
