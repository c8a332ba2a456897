"""Bags in a notebook: made from arrays, named by text, and shown in a line."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from helpers import STAND_IN, TILE_PX, lattice
from PIL import Image

from tira_engine import (
    Bag,
    EmbedOptions,
    Input,
    TiraError,
    embed,
    find_inputs,
    read_bag,
    score_bag,
    write_bag,
)

FEATURES, COORDS = np.random.default_rng(0).normal(size=(30, 384)), lattice(30)


def from_arrays(features=FEATURES, coords=COORDS, **changes):
    stated = {"encoder": "dinov2-small", "tile_um": 112} | changes
    return Bag.from_arrays(features, coords, **stated)


def with_value(array, value):
    changed = array.astype(float)
    changed[7, 1] = value
    return changed


@pytest.mark.parametrize("mpp", [None, 0.5])
def test_a_bag_of_our_own_arrays_scores_as_the_original(slide_bag, model, mpp):
    features, coords = torch.tensor(slide_bag.features).double(), slide_bag.tiling.xy_px
    wanted = score_bag(slide_bag, model)
    got = score_bag(from_arrays(features, torch.tensor(coords), encoder=STAND_IN, mpp=mpp), model)
    assert got.status == "ok"
    assert (got.scores, got.tumor_mm2) == (wanted.scores, wanted.tumor_mm2)
    assert got.descriptors == pytest.approx(wanted.descriptors, rel=0, abs=0, nan_ok=True)
    assert np.array_equal(got.maps.attention, wanted.maps.attention)

    backwards = from_arrays(slide_bag.features[::-1], coords[::-1], encoder=STAND_IN, mpp=mpp)
    attention = score_bag(backwards, model).maps.attention
    assert attention == pytest.approx(wanted.maps.attention[::-1], abs=1e-6), (
        "rows keep their order"
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensors_of_any_float_type_are_copied(dtype):
    tensor = torch.tensor(FEATURES, dtype=dtype, requires_grad=True)
    bag, wanted = from_arrays(tensor), tensor.detach().float().numpy().copy()
    tensor.detach().zero_()
    assert bag.features.dtype == np.float32
    assert np.array_equal(bag.features, wanted)


@pytest.mark.parametrize(
    ("changes", "code", "said"),
    [
        ({"features": with_value(FEATURES, np.nan)}, "not_finite", "row 7"),
        ({"features": with_value(FEATURES, 1e300)}, "not_finite", "too large for float32"),
        ({"features": FEATURES[0]}, "bad_features", r"shape \(384,\)"),
        ({"features": FEATURES[:0]}, "bad_features", r"shape \(0, 384\)"),
        ({"features": COORDS}, "bad_features", "int"),
        ({"features": [[1.0], [1.0, 2.0]]}, "bad_features", "not one array"),
        ({"features": FEATURES[:, :100]}, "wrong_width", "100 wide, but those of dinov2-small"),
        ({"coords": COORDS.T}, "bad_coordinates", r"\(2, 30\), not \(30, 2\)"),
        ({"coords": with_value(COORDS, np.inf)}, "bad_coordinates", "not finite"),
        ({"coords": COORDS[[*range(29), 1]]}, "repeated_coordinates", r"2 tiles are at \(224, 0\)"),
        ({"coords": COORDS // TILE_PX, "mpp": 0.5}, "tile_spacing", "1 px apart"),
        ({"coords": COORDS * 2, "mpp": 0.5}, "tile_spacing", "448 px apart"),
        ({"mpp": 0}, "unknown_resolution", "not a microscope's"),
        ({"tile_um": np.nan}, "bad_option", "microns"),
    ],
)
def test_arrays_that_cannot_be_one_slides_are_refused(changes, code, said):
    with pytest.raises(TiraError, match=said) as refused:
        from_arrays(**changes)
    assert refused.value.code == code


def test_the_recipe_is_the_encoders_and_survives_a_file(tmp_path):
    bag = from_arrays(coords=None, encoder="facebook/dinov2-small", tile_um=128)
    assert (bag.recipe.encoder, bag.recipe.pooling) == ("dinov2-small", "class")
    write_bag(bag, path := str(tmp_path / "a.h5"))
    assert (read_bag(path).recipe, read_bag(path).tiling.xy_px) == (bag.recipe, None)
    other = replace(bag.recipe, color="macenko")
    assert from_arrays(encoder=other, tile_um=128).recipe == other
    with pytest.raises(TiraError, match="tile_um is 128"):
        from_arrays(encoder=other)


def test_scattered_tiles_take_their_size_from_the_resolution():
    scattered = np.random.default_rng(0).integers(50_000, size=(30, 2))
    assert from_arrays(coords=scattered, mpp=0.25).tiling.tile_px == 448


def test_paths_may_be_text(slide, stand_in_files):
    options = EmbedOptions(max_tiles=4, precision="exact", encoder_dir=str(stand_in_files[0]))
    (found,) = find_inputs(str(slide))
    assert found == Input(str(slide), "drawn", "slide")
    assert embed(str(slide), STAND_IN, options).tiling.count == 4


def test_a_region_may_be_a_file_and_a_folder_is_not_called_missing(tmp_path):
    square = shapely.box(0, 0, 500, 500)
    (file := tmp_path / "region.geojson").write_text(shapely.to_geojson(square))
    assert EmbedOptions(region=str(file)).region.include[0].equals(square)
    with pytest.raises(TiraError, match="is a folder, not a feature file"):
        read_bag(tmp_path)


def test_a_models_plots_are_no_inputs(tmp_path, slide):
    (tmp_path / "model.json").write_text("{}")
    Image.new("RGB", (900, 600)).save(tmp_path / "curves.png")
    (tmp_path / slide.name).symlink_to(slide)
    assert [item.name for item in find_inputs(tmp_path)] == ["drawn"]


def test_a_bag_shows_itself_briefly_and_its_name_as_text(slide_bag):
    bag = replace(slide_bag, name="<b>x")
    assert f"{bag.tiling.count} tiles x 48 features, stand-in" in repr(bag)
    assert "drawn.tiff at 0.5 um/px" in repr(bag.tiling)
    assert len(repr(bag) + repr(bag.tiling)) < 250
    assert "&lt;b&gt;x" in bag._repr_html_()
    assert "224 px" in bag.tiling._repr_html_()
