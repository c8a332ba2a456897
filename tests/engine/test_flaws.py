"""Folds, ink and damaged data are left out, and sound tissue is not."""

import imagecodecs
import numpy as np
import pytest
from helpers import write_tiff

from tira_engine import EmbedOptions, embed, predict
from tira_engine.slides.damage import require_sound_stream
from tira_engine.slides.quality import Flaw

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


@pytest.fixture
def tumor(scene):
    """Six by six tiles."""
    return scene[896:2240, 1120:2464].astype(np.float32)


def flawed_rows(rgb, encoder, tmp_path):
    """The (row, flaw) of each tile that is left out."""
    path = write_tiff(tmp_path / "a.tif", rgb.clip(max=255).astype(np.uint8))
    flawed = embed(path, encoder.name, EmbedOptions(precision="exact")).tiling.flawed
    return [(y // 224, flaw) for _, y, flaw in flawed.tolist()]


INKS = {
    "red": (1, 0.3, 0.35),
    "orange": (1, 0.7, 0.3),
    "yellow": (1, 0.95, 0.45),
    "violet": (0.55, 0.3, 0.8),
    "grey": (0.45, 0.45, 0.45),
}


@pytest.mark.parametrize("ink", INKS)
def test_ink_that_the_tissue_shows_through_is_left_out(tumor, encoder, tmp_path, ink):
    tumor[448:896] *= INKS[ink]
    assert flawed_rows(tumor, encoder, tmp_path) == 6 * [(2, Flaw.INK)] + 6 * [(3, Flaw.INK)]


def test_opaque_ink_is_counted_and_not_taken_for_padding(tumor, encoder, tmp_path):
    tumor[448:672, 448:896] = 5
    assert flawed_rows(tumor, encoder, tmp_path) == 2 * [(2, Flaw.INK)]


@pytest.mark.parametrize("strength", [0.7, 1, 1.5])
def test_a_stain_of_any_strength_loses_nothing(tumor, encoder, tmp_path, strength):
    assert flawed_rows(245 * (tumor / 245) ** strength, encoder, tmp_path) == []


def test_a_fold_is_left_out_and_counted_also_from_the_cache(tumor, model, tmp_path):
    tumor[448:672] *= tumor[672:896, ::-1] / 245
    path = write_tiff(tmp_path / "a.tif", tumor.clip(max=255).astype(np.uint8))
    # The sample caches the survey, against which the whole slide is then judged.
    predict(path, model, EmbedOptions(max_tiles=2))
    result = predict(path, model)
    assert result.tiling.flawed.tolist() == [[224 * col, 448, Flaw.FOLD] for col in range(6)]
    assert {"flaw": "fold", "tiles": 6} in [note.values for note in result.notes]
