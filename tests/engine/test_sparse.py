"""Time and memory follow the tissue, and not the glass around it."""

import tracemalloc

import numpy as np
import pytest
from helpers import write_tiff
from scipy import ndimage

from tira_engine import EmbedOptions, predict
from tira_engine.prediction.display.pictures import map_pictures, slide_of
from tira_engine.slides.filters import dilated, eroded
from tira_engine.slides.slide import Slide

# Stored tiles are as large as the model's, so that the pieces lie on its lattice.
SIDE_TILES, PIECE_TILES = 400, 5


def write_sparse(path, piece, corners):
    """A scan of 89,600 px a side, which stores only a piece of tissue at each corner given."""
    stored = {
        (top + row, left + col): piece[224 * row :, 224 * col :][:224, :224].copy()
        for top, left in corners
        for row, col in np.ndindex(PIECE_TILES, PIECE_TILES)
    }
    # The writer learns the type of the pixels from the first tile.
    stored.setdefault((0, 0), np.full((224, 224, 3), 255, np.uint8))
    tiles = (stored.get(place) for place in np.ndindex(SIDE_TILES, SIDE_TILES))
    shape = (224 * SIDE_TILES, 224 * SIDE_TILES, 3)
    return write_tiff(path, tiles, shape=shape, dtype="uint8", tile=(224, 224), compression="zlib")


@pytest.mark.parametrize("corners", [[(200, 131)], [(0, 0), (395, 395)]], ids=["one", "far apart"])
def test_a_huge_scan_is_read_only_near_its_tissue(scene, model, tmp_path, monkeypatch, corners):
    piece = scene[896:2016, 1120:2240]
    alone = predict(
        write_tiff(tmp_path / "alone.tif", piece), model, EmbedOptions(precision="exact")
    )
    path = write_sparse(tmp_path / "huge.tif", piece, corners)
    read_px, read_from = [], Slide.read_from

    def counting(self, level, box, *rest):
        read_px.append(box.width * box.height)
        return read_from(self, level, box, *rest)

    monkeypatch.setattr(Slide, "read_from", counting)
    tracemalloc.start()
    try:
        result = predict(path, model, EmbedOptions(precision="exact"))
        with slide_of(result) as slide:
            picture = np.asarray(map_pictures(result, slide)["slide"])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < sum(read_px) < 0.01 * (224 * SIDE_TILES) ** 2
    assert peak_bytes < 200e6
    assert result.scores["msi"].folds == pytest.approx(alone.scores["msi"].folds, abs=1e-4)
    assert picture[:8, :8].mean() < 230 > picture[-8:, -8:].mean()


def test_blank_tinted_glass_holds_no_tissue(model, tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.full((900, 900, 3), (236, 230, 212), np.uint8))
    assert predict(path, model).reason == "no_tissue"


@pytest.mark.parametrize("shape", [(40, 23), (3, 2)])
def test_the_filters_are_scipys(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.array_equal(dilated(image, 7), ndimage.maximum_filter(image, 7))
    assert np.array_equal(eroded(image, 5), ndimage.minimum_filter(image, 5))
