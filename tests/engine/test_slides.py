import numpy as np
import openslide
import pytest
import tifffile
from helpers import write_dicom, write_pyramid, write_svs, write_tiff
from PIL import Image, ImageDraw

from tira_engine import predict
from tira_engine.bags.inputs import find_inputs
from tira_engine.cli.advice import advised
from tira_engine.core.errors import NotAssessableError, ResolutionError, SlideError
from tira_engine.core.threads import map_ahead
from tira_engine.slides import mask, segmented
from tira_engine.slides.grid import Grid, read_tile
from tira_engine.slides.opening import open_slide
from tira_engine.slides.order import balanced_order, sweeping_order
from tira_engine.slides.resolution import resolve
from tira_engine.slides.slide import Box
from tira_engine.slides.survey import find_tissue
from tira_engine.slides.tiff import TiffSlide
from tira_engine.slides.vendor import VendorSlide

OME_20X = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
BOX = Box(201, 117, 500, 333)


@pytest.fixture
def patch(scene):
    return scene[1000:1701, 1500:2403]


def resolution_of(path, mpp=None):
    with open_slide(path) as slide:
        return resolve(path.name, slide.recorded, mpp)


def tissue_cells(path, mpp=0.5):
    with open_slide(path) as slide:
        return set(map(tuple, find_tissue(slide, Grid.over(slide.size, mpp, 112)).cells))


WRITERS = {
    "tiled": lambda path, rgb: write_tiff(path, rgb, compression="zlib"),
    "strips": lambda path, rgb: write_tiff(path, rgb, tile=None, rowsperstrip=37),
    "one strip": lambda path, rgb: write_tiff(path, rgb, tile=None),
    "planar": lambda path, rgb: write_tiff(path, np.moveaxis(rgb, 2, 0), planarconfig="separate"),
    "rgba": lambda path, rgb: write_tiff(path, np.dstack([rgb, np.full_like(rgb[..., 0], 255)])),
    "rgb and a spare sample": lambda path, rgb: write_tiff(
        path, np.dstack([rgb, 0 * rgb[..., 0]]), extrasamples=["unspecified"]
    ),
    "svs, JPEG 2000": lambda path, rgb: write_svs(path, rgb, compression="jpeg2000"),
    "svs, Aperio's JPEG 2000": lambda path, rgb: write_svs(path, rgb, compression=33005),
    "16 bit": lambda path, rgb: write_tiff(path, rgb.astype(np.uint16) * 257),
    "jpeg 2000": lambda path, rgb: write_tiff(path, rgb, compression="jpeg2000"),
    "webp": lambda path, rgb: write_tiff(path, rgb, compression="webp"),
    "ome channels": lambda path, rgb: write_tiff(
        path, np.moveaxis(rgb, 2, 0), ome=True, photometric="minisblack", metadata={"axes": "CYX"}
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_tiff_gives_the_same_pixels(tmp_path, patch, kind):
    with open_slide(WRITERS[kind](tmp_path / "größe 1.2.tif", patch)) as slide:
        assert np.array_equal(slide.read(0, BOX), patch[117:450, 201:701])
        assert np.array_equal(slide.read(0, Box(800, 600, 103, 101)), patch[600:, 800:])


def test_levels_are_found_at_any_step(tmp_path, patch):
    path = write_pyramid(tmp_path / "a.tif", patch, 0.5, steps=(1, 1.7, 7))
    with open_slide(path) as slide:
        assert [level.width_px for level in slide.levels] == [903, 531, 129]


@pytest.mark.parametrize("filler", [bytes(600), b"\xff\xd9"], ids=["zeros", "early end"])
def test_a_jpeg_tile_that_is_corrupt_inside_is_not_taken_for_pixels(tmp_path, patch, filler):
    path = write_tiff(tmp_path / "a.tif", patch, compression="jpeg")
    with tifffile.TiffFile(path) as tiff:
        middle = tiff.pages[0].dataoffsets[0] + tiff.pages[0].databytecounts[0] // 2
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(filler)
    with open_slide(path) as slide:
        assert (
            np.abs(slide.read(0, Box(256, 0, 256, 256)) - patch[:256, 256:512].astype(int)).mean()
            < 5
        )
        with pytest.raises(SlideError, match="cannot be decoded"):
            slide.read(0, Box(0, 0, 256, 256))


def test_a_sweep_decodes_each_stored_tile_once(slide, monkeypatch):
    decoded, decode = [], TiffSlide._decode
    monkeypatch.setattr(
        TiffSlide, "_decode", lambda self, *at: decoded.append(at) or decode(self, *at)
    )
    monkeypatch.setattr(segmented, "_TILE_CACHE_BYTES", 60 * 256 * 256 * 3)
    with open_slide(slide) as opened:
        grid = Grid.over(opened.size, 0.5, 112)
        cells = np.random.default_rng(0).permutation(np.argwhere(np.ones(grid.shape)))
        swept = cells[sweeping_order(cells, by_row=False)]
        list(map_ahead(lambda cell: read_tile(opened, grid, cell, 224), swept, workers=8))
    assert len(decoded) == len(set(decoded)) > 200


def test_the_mask_is_the_same_in_bands(slide, monkeypatch):
    whole = tissue_cells(slide)
    monkeypatch.setattr(mask, "_WINDOW_PX", 50)
    assert tissue_cells(slide) == whole


def test_a_crumbled_biopsy_is_kept_though_each_crumb_is_a_speck(tmp_path, scene):
    glass = np.full((3584, 3584, 3), 244, np.uint8)
    for y, x in np.ndindex(4, 4):
        glass[896 * y :, 896 * x :][:448, :448] = scene[1200:1648, 1500:1948]
    assert len(tissue_cells(write_tiff(tmp_path / "a.tif", glass))) == 64


def test_a_transparent_background_reads_as_glass(tmp_path, patch):
    rgba = np.dstack([patch, np.full_like(patch[..., 0], 255)])
    rgba[:, :300] = 0
    Image.fromarray(rgba).save(tmp_path / "a.png")
    for path in (tmp_path / "a.png", write_tiff(tmp_path / "a.tif", rgba)):
        with open_slide(path) as slide:
            assert (slide.read(0, Box(0, 0, 300, 300)) == 255).all()


def test_direct_decoding_agrees_with_openslide(tmp_path, patch):
    path = write_svs(tmp_path / "a.svs", patch)
    with open_slide(path) as ours, VendorSlide(path) as theirs:
        assert ours.levels == theirs.levels
        assert ours.recorded == theirs.recorded
        assert np.abs(ours.read(0, BOX).astype(int) - theirs.read(0, BOX)).mean() < 1


def test_a_vendors_bounds_are_reported(tmp_path, patch, monkeypatch):
    bounds = {"x": "300", "y": "70", "width": "500", "height": "500"}
    properties = {f"openslide.bounds-{key}": value for key, value in bounds.items()}
    monkeypatch.setattr(openslide.OpenSlide, "properties", properties)
    with VendorSlide(write_svs(tmp_path / "a.svs", patch)) as slide:
        assert slide.bounds_origin_px == (300, 70)


@pytest.mark.parametrize("mpp", [0.23, 0.25, 0.265, 1.0])
def test_a_tile_is_the_same_field_at_any_resolution(tmp_path, patch, mpp):
    size = (round(903 * 0.5 / mpp), round(701 * 0.5 / mpp))
    path = write_tiff(tmp_path / "a.tif", np.asarray(Image.fromarray(patch).resize(size)), mpp)
    with open_slide(path) as slide:
        grid = Grid.over(slide.size, resolution_of(path).mpp, 112)
        tile = read_tile(slide, grid, np.array([1, 2]), 224)
    assert np.corrcoef(tile.ravel(), patch[224:448, 448:672].ravel())[0, 1] > 0.9


def test_resolution_is_read_from_tags_ome_and_aperio(tmp_path, patch):
    size = {
        f"PhysicalSize{axis}{unit}": value
        for axis in "XY"
        for unit, value in (("", 250), ("Unit", "nm"))
    }
    ome = write_tiff(tmp_path / "a.ome.tif", patch, None, metadata=size)
    assert resolution_of(ome).mpp == pytest.approx(0.25)
    assert resolution_of(write_tiff(tmp_path / "b.tif", patch, 0.47)).mpp == pytest.approx(0.47)
    assert resolution_of(write_svs(tmp_path / "c.svs", patch)).source == "aperio metadata"


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path, rgb: write_tiff(path, rgb, None), "does not record"),
        (lambda path, rgb: write_tiff(path, rgb, 0.005), "no slide scanner"),
        (lambda path, rgb: write_tiff(path, rgb, 25400 / 72), "no slide scanner"),
        (lambda path, rgb: write_tiff(path, rgb, 25400 / 1200), "no slide scanner"),
        (lambda path, rgb: write_svs(path, rgb, "|AppMag = 20"), "does not record"),
        (lambda path, rgb: write_svs(path, rgb, "|AppMag = 40|MPP = 1.0"), "contradicts"),
        (
            lambda path, rgb: write_tiff(
                path, rgb, 0.25, compression=33005, description="Aperio|MPP = 0.5", metadata=None
            ),
            "contradicts the 0.25",
        ),
        (
            lambda path, rgb: write_tiff(path, rgb, 0.25, ome=True, metadata=OME_20X),
            "contradicts the 0.25",
        ),
        (
            lambda path, rgb: write_tiff(path, rgb, 1.0, description="scan|AppMag = 40"),
            "40x objective",
        ),
        (
            lambda path, rgb: write_tiff(path, rgb, None, resolution=(2e3, 4e4), resolutionunit=3),
            "5 by 0.25",
        ),
    ],
)
def test_a_doubtful_resolution_is_refused_until_the_user_gives_one(tmp_path, patch, write, cause):
    path = write(tmp_path / "a.tif", patch)
    with pytest.raises(ResolutionError, match=cause) as refused:
        resolution_of(path)
    assert ("--mpp" in str(refused.value), "--mpp" in advised(refused.value)) == (False, True)
    assert (resolution_of(path, 0.3).mpp, resolution_of(path, 0.3).source) == (
        0.3,
        "given by the user",
    )


def test_unreadable_files_are_refused_by_cause(tmp_path, patch):
    whole = write_tiff(tmp_path / "whole.tif", patch).read_bytes()
    files = {
        "cut.tif": whole[: len(whole) // 2],
        "text.svs": b"hello",
        "x.png": b"1",
        "empty.svs": b"",
        "a.mrxs": b"1",
    }
    causes = ["cut short", "unknown format", "not a picture", "is empty", "folder named 'a'"]
    for (name, content), cause in zip(files.items(), causes, strict=True):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(SlideError, match=cause):
            open_slide(tmp_path / name)
    tifffile.imwrite(tmp_path / "float.tif", patch.astype(np.float32), photometric="rgb")
    with pytest.raises(SlideError, match="8-bit RGB"):
        open_slide(tmp_path / "float.tif")


def glass(color=(242, 242, 242)):
    """Empty glass of 14 x 16 tiles, with a scanner's stripes."""
    rgb = np.full((14 * 224, 16 * 224, 3), color, np.uint8)
    rgb[:, np.arange(rgb.shape[1]) // 300 % 2 == 0] -= np.array([5, 3, 1], np.uint8)
    return rgb


def cells(rows, cols):
    return {(row, col) for row in rows for col in cols}


@pytest.mark.parametrize(
    "color", [(242, 242, 242), (255, 255, 255), (205, 205, 205), (228, 236, 245)]
)
def test_the_mask_keeps_a_small_biopsy_and_drops_glass_stripes_and_specks(tmp_path, scene, color):
    rgb = glass(color)
    rgb[448:1344, 448:1120] = scene[1000:1896, 1500:2172]
    rgb[2700:2900, 3100:3300] = (90, 40, 110)
    rgb[:, 3400:] = 0
    assert tissue_cells(write_tiff(tmp_path / "a.tif", rgb)) == cells(range(2, 6), range(2, 5))


def test_the_mask_keeps_pale_fat_and_faded_tissue_up_to_the_last_row(tmp_path, scene):
    image = Image.fromarray(glass())
    draw = ImageDraw.Draw(image)
    for row, col in np.ndindex(10, 10):
        x, y = 896 + 134 * col + 30 * (row % 2), 1792 + 134 * row
        draw.ellipse((x, y, x + 140, y + 140), outline=(205, 190, 210), width=3)
    rgb = np.array(image)
    rgb[1792:, :896] = 242 - (242 - scene[1000:2344, 1200:2096].astype(int)).clip(0) // 4
    found = tissue_cells(write_tiff(tmp_path / "a.tif", rgb))
    assert cells(range(8, 14), range(10)) <= found <= cells(range(7, 14), range(11))


def test_a_faded_section_under_yellowed_mountant_is_h_and_e(tmp_path, scene):
    rgb = glass()
    rgb[448:1344, 448:1120] = 242 - (242 - scene[1000:1896, 1500:2172].astype(int)).clip(0) // 4
    yellowed = (rgb * [1, 0.98, 0.87]).astype(np.uint8)
    assert tissue_cells(write_tiff(tmp_path / "a.tif", yellowed)) == cells(range(2, 6), range(2, 5))


def test_blank_glass_has_no_tissue(tmp_path):
    with pytest.raises(NotAssessableError, match="No tissue"):
        tissue_cells(write_tiff(tmp_path / "a.tif", glass()))


def test_the_order_is_seeded_even_and_fair():
    grid = np.argwhere(np.ones((64, 48)))
    order = balanced_order(grid, seed=1)
    assert sorted(order) == list(range(len(grid)))
    assert not np.array_equal(order, balanced_order(grid, seed=2))
    shuffled = np.random.default_rng(0).permutation(grid)
    assert np.array_equal(shuffled[balanced_order(shuffled, seed=1)], grid[order])
    blocks = np.unique(grid[order[:192]] // 16, axis=0, return_counts=True)[1]
    # Twelve blocks expect 16 tiles each; a plain random draw would vary by about 4.
    assert blocks.std() < 2
    early = np.concatenate([balanced_order(grid[:100], seed)[:20] for seed in range(1000)])
    assert np.bincount(early) / 1000 == pytest.approx(0.2, abs=0.05)


def test_dicom_slides_that_share_a_folder_are_told_apart(tmp_path, scene, model):
    """By their files, and so in the cache."""
    fields = {"a": scene[896:2240, 896:2240], "b": scene[1120:2464, 2016:3360]}
    for name, rgb in fields.items():
        write_dicom(tmp_path / f"{name}.dcm", rgb)
    (tmp_path / "._a.dcm").write_bytes(b"left by macOS")
    items = find_inputs([tmp_path])
    assert [item.files() for item in items] == [[tmp_path / f"{name}.dcm"] for name in fields]
    for item, rgb in zip(items, fields.values(), strict=True):
        alone = predict(write_tiff(tmp_path / "alone.tif", rgb), model)
        assert np.array_equal(predict(item, model).maps.probabilities, alone.maps.probabilities)


def test_every_seek_is_under_the_lock(slide, monkeypatch):
    """Another thread would then read the wrong bytes, and take a sound tile for a damaged one."""
    held, seek = [], tifffile.FileHandle.seek
    with open_slide(slide) as opened:
        monkeypatch.setattr(
            tifffile.FileHandle, "seek", lambda *a: held.append(opened._lock.locked()) or seek(*a)
        )
        for level in range(len(opened.levels)):
            opened.read(level, Box(0, 0, 30, 30))
    assert held == [True] * 3
