"""One scene gives the same pixels, however a file stores it."""

from dataclasses import replace

import numpy as np
import openslide
import pytest
import tifffile
from helpers import bag_of, write_svs, write_tiff
from layouts import (
    BLUE,
    GREEN,
    RED,
    blurred,
    in_bits,
    planar,
    stack,
    with_profile,
    write_bioformats2raw,
    write_ome,
    write_ome_files,
    write_pages,
    write_sparse,
    write_zarr,
)
from PIL import Image, ImageCms

from tira_engine import EmbedOptions, TiraError, predict
from tira_engine.bags.placement import place_on_slide
from tira_engine.bags.tile_image import TileImage
from tira_engine.core.errors import NotAssessableError, SlideError
from tira_engine.slides.opening import open_slide
from tira_engine.slides.resolution import resolve
from tira_engine.slides.slide import Box, Size, resampled_part
from tira_engine.slides.unsupported import UnsupportedSlideError

BGR, GBR = (2, 1, 0), (1, 2, 0)


@pytest.fixture
def patch(scene):
    return scene[1000:1448, 1500:2172]


def whole(slide, level=0):
    size = slide.levels[level]
    return slide.read(level, Box(0, 0, size.width_px, size.height_px))


def pixels_of(path, **options):
    with open_slide(path, **options) as slide:
        return whole(slide)


def mean_error(rgb, expected):
    return np.abs(rgb.astype(int) - expected).mean()


def write_imagej(path, rgb):
    tables = [np.outer(np.eye(3)[c], np.arange(256)).astype(np.uint8) for c in GBR]
    metadata = {"axes": "CYX", "mode": "composite", "LUTs": tables, "unit": "um"}
    tifffile.imwrite(path, planar(rgb, GBR), imagej=True, resolution=(2, 2), metadata=metadata)
    return path


TIFFS = {
    "named channels": lambda path, rgb: write_ome(
        path, planar(rgb, BGR), "CYX", Channel={"Name": ["B", "TL green", "RED"]}
    ),
    "colored channels": lambda path, rgb: write_ome(
        path, planar(rgb, GBR), "CYX", Channel={"Color": [GREEN, BLUE, RED]}
    ),
    "a spare channel first": lambda path, rgb: write_ome(
        path, planar(rgb, (1, 0, 1, 2)), "CYX", Channel={"Name": ["Mask", "Red", "Green", "Blue"]}
    ),
    "ImageJ's colors": write_imagej,
    "14 bits in 16": lambda path, rgb: write_ome(path, in_bits(rgb, 14), "YXS", SignificantBits=14),
    "8 bits in 16": lambda path, rgb: write_ome(path, in_bits(rgb, 8), "YXS", SignificantBits=8),
    "12 bits stretched to 16": lambda path, rgb: write_ome(
        path, in_bits(rgb, 16), "YXS", SignificantBits=12
    ),
    "a largest value": lambda path, rgb: write_tiff(
        path, in_bits(rgb, 10), extratags=[(281, "H", 3, (1023,) * 3, False)]
    ),
    "z-stack": lambda path, rgb: write_ome(path, stack(rgb), "ZYXS"),
    "z-stack of channels": lambda path, rgb: write_ome(
        path, stack(rgb).transpose(0, 3, 1, 2), "ZCYX"
    ),
    "channels of z-stacks": lambda path, rgb: write_ome(
        path, planar(stack(rgb), BGR), "CZYX", Channel={"Color": [BLUE, GREEN, RED]}
    ),
    "z-stack of plain pages": lambda path, rgb: write_pages(path, stack(rgb)),
    "z-stack in one page": lambda path, rgb: write_tiff(
        path, stack(rgb), volumetric=True, tile=(2, 256, 256)
    ),
}
ZARRS = {
    "0.4": lambda path, rgb: write_zarr(path, planar(rgb), "cyx"),
    "0.5 in shards": lambda path, rgb: write_zarr(
        path, planar(rgb), "cyx", "0.5", shards=(3, 512, 512)
    ),
    "other axes": lambda path, rgb: write_zarr(path, rgb.swapaxes(0, 1), "xyc"),
    "colored channels": lambda path, rgb: write_zarr(
        path, planar(rgb, BGR), "cyx", omero=[{"color": c} for c in ("0000FF", "00FF00", "FF0000")]
    ),
    "a 12-bit window": lambda path, rgb: write_zarr(
        path, planar(in_bits(rgb, 12)), "cyx", omero=[{"window": {"max": 4095}}] * 3
    ),
    "z-stack": lambda path, rgb: write_zarr(path, planar(stack(rgb))[None], "tczyx", "0.5"),
    "bioformats2raw": write_bioformats2raw,
}
LAYOUTS = {f"{kind}.tif": write for kind, write in TIFFS.items()}
LAYOUTS |= {f"{kind}.zarr": write for kind, write in ZARRS.items()}
LAYOUTS["a file for each channel.tif"] = write_ome_files


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_slide(tmp_path, patch, name):
    with open_slide(LAYOUTS[name](tmp_path / name, patch)) as slide:
        assert np.array_equal(whole(slide), patch)
        assert (resolve(name, slide.recorded, None).mpp, slide.scenes) == (0.5, 1)
        if name.endswith(".zarr"):
            assert np.array_equal(whole(slide, 1), patch[::4, ::4])
        notes = {note.code: note.values for note in slide.reading.notes()}
    assert notes == ({"sharpest_plane": {"plane": 3, "planes": 4}} if "z-stack" in name else {})


@pytest.mark.parametrize("kind", TIFFS)
def test_every_layout_gives_the_same_tile_image(tmp_path, patch, encoder, kind):
    image = TileImage.of(TIFFS[kind](tmp_path / "a.tif", patch[:224, :224]), encoder, None)
    assert np.array_equal(image.pixels(), patch[:224, :224])


def test_a_tile_image_is_as_large_as_it_says(tmp_path, patch, encoder):
    fine = write_tiff(tmp_path / "a.tif", patch, 0.25)
    assert TileImage.of(fine, encoder, None).tile_px == 448
    assert TileImage.of(fine, encoder, 0.5).reading.overridden_mpp == 0.25
    with pytest.raises(NotAssessableError, match="too coarse"):
        TileImage.of(write_tiff(tmp_path / "b.tif", patch[:224, :224], 4.0), encoder, None)


def test_focus_is_judged_on_the_tissue_and_not_on_the_noise_of_the_glass(tmp_path, patch):
    random = np.random.default_rng(0)
    planes = np.stack([random.normal(240, sd, (1024, 1536, 3)) for sd in (3, 1)])
    planes[:, 512:768, 768:1024] = blurred(patch)[:256, :256], patch[:256, :256]
    with open_slide(write_ome(tmp_path / "a.tif", planes.astype(np.uint8), "ZYXS")) as slide:
        assert slide.reading.plane == 1


@pytest.mark.parametrize(
    "channels",
    [
        {"Name": ["Blue", "Green", "Red"], "Color": [RED, GREEN, BLUE]},
        {"Color": [GREEN | BLUE, RED | BLUE, RED | GREEN]},
    ],
)
def test_channels_are_not_guessed_at(tmp_path, patch, channels):
    with pytest.raises(UnsupportedSlideError, match="8-bit RGB"):
        open_slide(write_ome(tmp_path / "a.tif", planar(patch), "CYX", Channel=channels))


def test_a_lost_channel_is_not_read_as_black(tmp_path, patch):
    path = write_zarr(tmp_path / "a.zarr", planar(patch), "cyx")
    (path / "s1" / "1.0.0").unlink()
    with pytest.raises(SlideError, match="lacks one of its channels"):
        pixels_of(path)
    path = write_ome_files(tmp_path / "a.tif", patch)
    (tmp_path / "red.ome.tif").unlink()
    with pytest.raises(SlideError, match="missing"):
        pixels_of(path)


def test_premultiplied_opacity_is_not_applied_twice(tmp_path):
    rgba = np.full((32, 32, 4), (100, 50, 100, 128), np.uint8)
    path = write_tiff(tmp_path / "a.tif", rgba, extrasamples=["assocalpha"])
    assert mean_error(pixels_of(path), [227, 177, 227]) <= 1


def write_picture(path, rgb, **options):
    Image.fromarray(rgb).save(path, **options)
    return path


PROFILED = {
    "a.tif": lambda path, rgb, icc: write_tiff(path, rgb, iccprofile=icc),
    "a.png": lambda path, rgb, icc: write_picture(path, rgb, icc_profile=icc),
    "through OpenSlide.svs": lambda path, rgb, icc: write_tiff(
        path, rgb, iccprofile=icc, compression=33005, description="Aperio|MPP = 0.5", metadata=None
    ),
}


@pytest.mark.parametrize("name", PROFILED)
def test_colors_follow_the_profile_unless_asked_not_to(tmp_path, patch, name):
    stored, profile = with_profile(patch)
    path = PROFILED[name](tmp_path / name, stored, profile)
    assert mean_error(pixels_of(path), patch) < 1 < 10 < mean_error(stored, patch)
    assert np.array_equal(pixels_of(path, follows_icc=False), stored)


def test_colors_are_converted_before_a_tile_is_reduced(tmp_path, patch):
    stored, profile = with_profile(patch)
    path = write_tiff(tmp_path / "a.tif", stored, iccprofile=profile)
    area = ((0, 0, 448, 448), Size(224, 224), "bicubic")
    with open_slide(path) as slide:
        converted = slide.read(0, Box(0, 0, 448, 448))
        assert np.array_equal(slide.resampled(0, *area), resampled_part(converted, *area))


def test_an_srgb_profile_changes_nothing_and_a_broken_one_is_noted(tmp_path, patch):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile, codes in ((srgb, []), (srgb[:100], ["unusable_profile"])):
        with open_slide(write_tiff(tmp_path / "a.tif", patch, iccprofile=profile)) as slide:
            assert np.array_equal(whole(slide), patch)
            assert [note.code for note in slide.reading.notes()] == codes


OBLONG = {
    "tags.tif": lambda path, rgb: write_tiff(
        path, rgb, None, resolution=(2e4, 6e4), resolutionunit=3
    ),
    "no unit.tif": lambda path, rgb: write_tiff(
        path, rgb, None, resolution=(1, 3), resolutionunit=1
    ),
    "ome.tif": lambda path, rgb: write_ome(path, rgb, "YXS", PhysicalSizeY=0.5 / 3),
    "a.zarr": lambda path, rgb: write_zarr(path, planar(rgb), "cyx", mpp=(0.5, 0.5 / 3)),
    "a.png": lambda path, rgb: write_picture(path, rgb, dpi=(254, 762)),
}


@pytest.mark.parametrize("name", OBLONG)
def test_oblong_pixels_are_resampled(tmp_path, patch, name):
    tall = np.asarray(Image.fromarray(patch).resize((672, 3 * 448), Image.Resampling.LANCZOS))
    with open_slide(OBLONG[name](tmp_path / name, tall)) as slide:
        assert (slide.size, slide.file_size) == (Size(672, 448), Size(672, 3 * 448))
        assert slide.reading.stretch == (1, 3)
        tile = slide.read_scaled(Box(224, 224, 224, 224), Size(224, 224))
        assert mean_error(tile, patch[224:, 224:448]) < 1
        assert slide.recorded is None or resolve(name, slide.recorded, None).mpp == 0.5


def test_a_gap_in_a_reduced_level_is_filled_from_a_finer_one(tmp_path, scene):
    rgb, path = scene[1000:2024, 1000:3048], tmp_path / "a.svs"
    aperio = {"description": "Aperio|MPP = 0.5", "append": True}
    write_sparse(path, rgb, lambda row, col: col < 6, **aperio)
    half = np.asarray(Image.fromarray(rgb).reduce(2))
    write_sparse(path, half, lambda row, col: col < 1, mpp=None, **aperio)
    with open_slide(path) as slide:
        assert mean_error(whole(slide, 1)[:, :768], half[:, :768]) < 1
        assert (whole(slide, 1)[:, 768:] == 255).all()
        assert slide.plain_color(1, Box(256, 0, 256, 256)) is None
        assert slide.plain_color(1, Box(768, 0, 256, 512)).tolist() == [255] * 3
        assert slide.bounds is None


def test_a_sparse_tiff_has_the_bounds_that_openslide_gives_it(tmp_path, scene):
    path = write_sparse(tmp_path / "a.tif", scene[:900, :1300], lambda r, c: r > 1 and 0 < c < 4)
    with open_slide(path) as ours, openslide.OpenSlide(path) as theirs:
        keys = ("x", "y", "width", "height")
        assert ours.bounds == Box(*(int(theirs.properties[f"openslide.bounds-{k}"]) for k in keys))


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_plain_glass_is_known_without_decoding_it(tmp_path, patch, name):
    rgb = np.full((1024, 1024, 3), 243, np.uint8)
    rgb[:448, :672] = patch
    if name == "a.tif":
        rgb[768:, 768:] = 242
        write_tiff(tmp_path / name, rgb, compression="zstd")
    else:
        rgb[800, 800] = 242
        write_zarr(tmp_path / name, planar(rgb), "cyx", fill_value=243)
    with open_slide(tmp_path / name) as slide:
        assert slide.plain_color(0, Box(0, 512, 768, 512)).tolist() == [243] * 3
        assert slide.plain_color(0, Box(0, 512, 1024, 512)) is None
        assert slide.plain_color(0, Box(0, 256, 512, 512)) is None
        assert np.array_equal(whole(slide), rgb)


@pytest.mark.parametrize("compression", ["jpeg2000", 33005])
def test_overwritten_jpeg_2000_is_not_taken_for_pixels(tmp_path, patch, compression):
    path = write_svs(tmp_path / "a.svs", patch, compression=compression)
    with tifffile.TiffFile(path) as tiff:
        middle = tiff.pages[0].dataoffsets[0] + tiff.pages[0].databytecounts[0] // 2
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(bytes(4096))
    with open_slide(path) as slide:
        assert np.array_equal(slide.read(0, Box(256, 0, 256, 256)), patch[:256, 256:512])
        with pytest.raises(SlideError, match="cannot be decoded"):
            slide.read(0, Box(0, 0, 256, 256))


def test_a_result_is_that_of_the_scene_and_says_how_it_was_read(tmp_path, scene, model):
    rgb = scene[896:1792, 1344:2240]
    plain = predict(write_tiff(tmp_path / "plain.tif", rgb), model)
    stacked = write_zarr(tmp_path / "a.zarr", planar(stack(rgb)), "czyx", mpp=(0.35, 0.35))
    result = predict(stacked, model, EmbedOptions(mpp=0.5))
    assert np.array_equal(result.maps.probabilities, plain.maps.probabilities)
    assert {"sharpest_plane", "mpp_overridden"} <= {note.code for note in result.notes}


def test_a_recipe_decides_whether_the_profile_is_followed(tmp_path, patch, encoder):
    stored, profile = with_profile(patch[:224, :224])
    path = write_tiff(tmp_path / "a.tif", stored, iccprofile=profile)
    for balances, expected in ((False, stored), (True, patch[:224, :224])):
        spec = replace(encoder, balances_color=balances)
        assert mean_error(TileImage.of(path, spec, None).pixels(), expected) < 1


def test_features_of_stretched_tiles_are_not_laid_on_a_slide(tmp_path, patch, encoder):
    path = OBLONG["tags.tif"](tmp_path / "a.tif", patch.repeat(3, axis=0))
    with pytest.raises(TiraError, match="not square"):
        place_on_slide(bag_of(np.ones((2, 48)), encoder.recipe), path, EmbedOptions())
