"""The reader and the overlays, on a viewer model without a window."""

import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import shapely
import yaml
from helpers import write_tiff
from napari.components import ViewerModel
from npe2 import PluginManager, PluginManifest

import napari_tira
from napari_tira.demo.samples import PublicSlide
from napari_tira.layers.overlays import Overlays
from napari_tira.layers.reader import get_reader, slide_layer
from napari_tira.layers.regions import RegionLayers
from tira_engine import TiraError, predict
from tira_engine.frontend import readout
from tira_engine.prediction.display.maps import outline_px
from tira_engine.slides.readers import TIFF_SUFFIXES, VENDOR_SUFFIXES
from tira_engine.slides.tiff import TiffSlide
from tira_engine.viewing.raster import Raster


def test_the_manifest_offers_the_suffixes_of_slides(tmp_path):
    manifest = yaml.safe_load((Path(napari_tira.__file__).parent / "napari.yaml").read_text())
    patterns = manifest["contributions"]["readers"][0]["filename_patterns"]
    assert patterns == [f"*{suffix}" for suffix in VENDOR_SUFFIXES + TIFF_SUFFIXES]
    assert get_reader("a.SVS") is not None
    assert get_reader("a.csv") is get_reader(str(tmp_path)) is None


def test_ordinary_images_and_folders_are_left_to_napari(scene, slide, tmp_path):
    plugins = PluginManager()
    plugins.register(PluginManifest.from_file(Path(napari_tira.__file__).parent / "napari.yaml"))
    for other in ("a.png", "a.JPG", "a.jpeg", "a.bmp", "a.webp", str(tmp_path)):
        assert not list(plugins.iter_compatible_readers(other))
    assert list(plugins.iter_compatible_readers(str(slide)))
    assert get_reader(str(slide)) is not None
    assert get_reader(str(write_tiff(tmp_path / "a.tif", scene[:512, :512], None))) is None


def test_oblong_pixels_are_shown_in_their_true_shape(scene, tmp_path):
    wide = scene[:900, :1200].repeat(2, axis=1)
    path = write_tiff(tmp_path / "a.tif", wide, None, resolution=(4e4, 2e4), resolutionunit=3)
    levels, attributes, _ = slide_layer(path)
    with attributes["metadata"]["tira"].slide:
        assert (levels[0].shape, attributes["scale"]) == ((900, 1200, 3), (0.5, 0.5))
        assert np.abs(levels[0][:, :] - scene[:900, :1200].astype(int)).mean() < 1


def test_opening_a_sparse_slide_reads_only_around_its_tissue(scene, tmp_path, monkeypatch):
    patch, boxes, read = scene[1000:1256, 1500:1756].copy(), [], TiffSlide.read
    tiles = (patch if number == 0 else None for number in range(128 * 128))
    path = write_tiff(tmp_path / "a.tif", tiles, shape=(32768, 32768, 3), dtype="uint8")
    monkeypatch.setattr(TiffSlide, "read", lambda *call: boxes.append(call) or read(*call))
    levels, attributes, _ = slide_layer(path)
    with attributes["metadata"]["tira"].slide:
        top = levels[-1][:, :]
    assert len(boxes) <= 4
    assert np.allclose(top[:8, :8].mean(axis=(0, 1)), patch.mean(axis=(0, 1)), atol=2)
    assert (top[8:] == 255).all()


def test_a_slide_without_a_pyramid_is_given_one(scene, tmp_path):
    levels, attributes, _ = slide_layer(write_tiff(tmp_path / "a.tif", scene, 0.25))
    with attributes["metadata"]["tira"].slide:
        assert [level.shape[1] for level in levels] == [4300, 2150, 1075]
        assert (attributes["scale"], attributes["units"]) == ((0.25, 0.25), ("um", "um"))
        for key in (
            np.s_[500:1300, 4000:],
            np.s_[7, 9],
            np.s_[-1, ::7, 0],
            np.s_[5:5],
            np.s_[9:2:-2, 3],
        ):
            assert np.array_equal(levels[0][key], scene[key])
        expected = scene.reshape(875, 4, 1075, 4, 3).mean(axis=(1, 3))
        assert np.abs(np.asarray(levels[2]) - expected).max() <= 1


@pytest.mark.parametrize("mpp", [0.5, 0.2527])
def test_overlays_change_at_exactly_a_tiles_first_and_last_pixel(slide, model, mpp):
    result, overlays = predict(slide, model), Overlays(ViewerModel())
    list(overlays.showing(result, mpp))
    tissue, attention = overlays.layers["tissue"], overlays.layers["attention"]
    tissue.visible = True
    for row in (0, result.maps.attention.argmax(), result.tiling.count - 1):
        x, y = result.tiling.xy_px[row]
        for offset in (-0.49, 223.49):
            world = ((y + offset) * mpp, (x + offset) * mpp)
            assert (
                tissue.get_value(world, world=True) == result.maps.probabilities[row].argmax() + 1
            )
            weight = result.maps.attention[row]
            expected = np.log10(weight) if weight else np.nan
            assert attention.get_value(world, world=True) == pytest.approx(expected, nan_ok=True)
    assert {str(unit) for layer in overlays.layers.values() for unit in layer.units} == {
        "micrometer"
    }


def test_the_outline_is_the_border_of_the_interface_tiles(slide, model):
    assert len(outline_px(np.array([[0, 0], [10, 0], [20, 10]]), 10)) == 6 + 4
    result, overlays = predict(slide, model), Overlays(ViewerModel())
    list(overlays.showing(result, 0.5))
    start, step = overlays.layers["interface"].data.transpose(1, 0, 2)[..., ::-1]
    drawn = shapely.multilinestrings(np.stack([start, start + step], axis=1) + 0.5)
    corners = result.tiling.xy_px[result.maps.interface]
    assert drawn.equals(shapely.union_all(shapely.box(*corners.T, *(corners + 224).T)).boundary)


def test_tiles_off_any_lattice_are_placed_exactly():
    raster = Raster.of(np.array([[100, 50], [356, 50], [700, 133]]), 256)
    left, top = raster.origin_px
    at = [
        raster.rows[(y - top) // raster.step_px, (x - left) // raster.step_px]
        for x, y in ((355, 50), (356, 305), (699, 133), (700, 133))
    ]
    assert at == [0, 1, -1, 2]


def test_layers_are_updated_in_place_and_go_with_their_result(slide, model):
    result, viewer = predict(slide, model), ViewerModel()
    overlays = Overlays(viewer)
    list(overlays.showing(result, 0.5))
    overlays.choose("msi")
    layer = overlays.layers["tissue"]
    list(
        overlays.showing(replace(result, scores={}, maps=replace(result.maps, attention=None)), 0.5)
    )
    assert overlays.layers["tissue"] is layer
    assert overlays.visible_map() == "tissue"
    list(overlays.showing(None, None))
    assert not viewer.layers


def test_the_readout_names_the_class_and_attention(slide, model):
    result = predict(slide, model)
    row = result.maps.attention.argmax()
    said = readout(result, *(result.tiling.xy_px[row] + 223.9))
    assert said.startswith("Tumor")
    assert f"{np.log10(result.maps.attention[row]):.2f}" in said
    assert readout(result, 5, 5) == ""


def test_drawn_shapes_become_a_region():
    viewer = ViewerModel()
    regions = RegionLayers(viewer, lambda: None)
    for role in ("Include", "Exclude"):
        regions.draw(role, 0.5)
    assert regions.region() is None
    viewer.layers["Include region"].add_ellipses(np.array([[0, 0], [0, 400], [200, 400], [200, 0]]))
    viewer.layers["Exclude region"].add_rectangles(np.array([[90, 190], [110, 210]]))
    points = np.array([[380.0, 100], [390, 10], [200, 100], [100, 380]])
    assert regions.region().holds(points).tolist() == [True, False, False, False]


def test_a_sample_download_is_checked_and_kept(tmp_path):
    (tmp_path / "slide").write_bytes(b"pixels")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/slide"
        good = PublicSlide("a", url, hashlib.md5(b"pixels").hexdigest())
        try:
            with pytest.raises(TiraError, match="damaged"):
                replace(good, md5="0" * 32).fetch()
            with pytest.raises(TiraError, match="could not be downloaded"):
                replace(good, url=f"{url}-absent").fetch()
            good.fetch()
        finally:
            server.shutdown()
    assert good.fetch().read_bytes() == b"pixels"
