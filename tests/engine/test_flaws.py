"""Folds, ink and damaged data are left out, and sound tissue is not."""

import imagecodecs
import numpy as np
import pytest

from tira_engine.slides.damage import require_sound_stream

CODECS = {
    "jp2": imagecodecs.jpeg2k_encode,
    "lossy codestream": lambda rgb: imagecodecs.jpeg2k_encode(rgb, 40, codecformat="j2k"),
    "webp": imagecodecs.webp_encode,
    "jpeg xr": imagecodecs.jpegxr_encode,
}


@pytest.mark.parametrize("codec", CODECS)
def test_zeroed_data_are_told_from_tissue_and_from_blank_glass(scene, codec):
    tile = scene[1200:1456, 1500:1756].copy()
    data = bytes(CODECS[codec](tile))
    require_sound_stream(data)
    for level in (0, 128, 255):
        require_sound_stream(bytes(CODECS[codec](np.full((1024, 1024, 3), level, np.uint8))))
    with pytest.raises(ValueError, match="overwritten"):
        require_sound_stream(data[:1000] + bytes(4096) + data[5096:])


@pytest.mark.parametrize(
    "filler", [bytes(512), b"\xff" * 8, np.random.default_rng(0).bytes(4096)], ids=len
)
def test_foreign_bytes_in_jpeg_2000_are_found(scene, filler):
    data = bytes(CODECS["lossy codestream"](scene[1200:1456, 1500:1756].copy()))
    for start in (50, 1000):
        with pytest.raises(ValueError, match="overwritten"):
            require_sound_stream(data[:start] + filler + data[start + len(filler) :])
