"""The starter model and the real encoder on real files. These run when TIRA_TEST_DATA is set."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import as_ihc, read_csv, tira, write_pyramid, write_tiff
from PIL import Image, ImageFilter
from scipy.special import logit
from scipy.stats import spearmanr
from skimage.data import immunohistochemistry

from tira_engine import EmbedOptions, Status, Watch, load_model, predict
from tira_engine.encoders.augment import restain
from tira_engine.slides.opening import open_slide
from tira_engine.slides.slide import Box
from tira_engine.slides.vendor import VendorSlide

MEASURE_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@pytest.fixture(scope="module")
def starter():
    return load_model()


@pytest.fixture(scope="module")
def tumor_field(real_data):
    with open_slide(real_data / "slides" / "colon-adenocarcinoma.tiff") as slide:
        return slide.read(0, Box(4000, 2000, 2016, 2016))


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read in Linux's units")
def test_the_colon_slides_tissue_map_follows_its_anatomy(real_data, tmp_path):
    slide = real_data / "slides" / "colon-adenocarcinoma.tiff"
    command = [Path(sys.executable).with_name("tira"), "predict", slide, "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-c", MEASURE_PEAK, *command], capture_output=True, text=True, check=True
    )
    assert int(done.stdout.split()[-1]) < 3 * 2**20
    assert read_csv(tmp_path / "scores.csv").loc[0, "status"] == "ok"
    tiles = read_csv(tmp_path / slide.stem / "tiles.csv")
    assert 3800 < len(tiles) < 4400
    is_invasive = tiles["y"] > 7500 - 0.2 * tiles["x"]
    assert tiles["attention"][is_invasive].sum() > 0.5
    places = {
        "TUM": (3500, 2000),
        "NORM": (11500, 5300),
        "LYM": (11150, 6650),
        "MUC": (7000, 11000),
        "MUS": (10000, 14300),
        "ADI": (11600, 17500),
    }
    for tissue, (x, y) in places.items():
        near = tiles[np.hypot(tiles["x"] + 111 - x, tiles["y"] + 111 - y) < 300]
        assert near["tissue"].mode()[0] == tissue


def test_a_gastric_carcinoma_is_scored_and_its_glass_is_not(real_data, starter):
    result = predict(real_data / "slides" / "gastric-biopsy.tiff", starter)
    assert result.status == Status.OK
    assert 450 < result.tiling.count < 600
    assert not len(result.tiling.flawed)


@pytest.mark.parametrize("name", ["erosive-gastritis", "colon-hamartoma"])
def test_a_benign_biopsy_gets_no_score_at_any_time(real_data, starter, name):
    results = []
    watch = Watch(on_provisional=results.append)
    results.append(predict(real_data / "slides" / "benign" / f"{name}.tiff", starter, watch=watch))
    assert {(result.reason, len(result.scores)) for result in results} == {("no_tumor", 0)}
    assert results[-1].descriptors["tumor_abundance"] < 0.1


def test_an_adenoma_alone_gets_a_score_but_no_call(plain_scan):
    assert plain_scan.scores["msi"].verdict == "no call (adenoma)"


def test_turning_blur_a_cast_and_a_gamma_barely_move_the_logit(tumor_field, starter, tmp_path):
    scans = (
        tumor_field,
        np.rot90(tumor_field),
        np.asarray(Image.fromarray(tumor_field).filter(ImageFilter.GaussianBlur(1))),
        (tumor_field * [1, 0.95, 0.85]).astype(np.uint8),
        (255 * (tumor_field / 255) ** 1.25).astype(np.uint8),
    )
    results = [predict(write_tiff(tmp_path / "a.tif", rgb), starter) for rgb in scans]
    logits = logit([result.scores["msi"].probability for result in results])
    assert np.abs(logits - logits[0]).max() <= 0.2


def test_every_format_is_scored_or_refused_for_the_right_reason(real_data, tmp_path):
    assert tira("predict", real_data / "slides" / "formats", "--out", tmp_path).exit_code == 1
    notes = read_csv(tmp_path / "scores.csv").set_index("slide")["notes"]
    reasons = {
        "CMU-1-Small-Region": "No tumor",
        "CMU-1-Small-Region.jpeg": "claims 0.00499",
        "CMU-1-Small-Region.webp": "claims 0.00499",
        "XYC-bfconvert-jpeg.ome": "does not record",
        "camelyon-dicom-jpeg": "too coarse",
        "tcga-cr-7395-01a-01-ts1": "does not record",
    }
    assert {name: reason for name, reason in reasons.items() if reason in notes[name]} == reasons


def test_one_image_in_three_formats_gives_the_same_tiles(real_data, starter):
    paths = sorted((real_data / "slides" / "formats").glob("CMU*"))
    tilings = [predict(path, starter, EmbedOptions(mpp=0.499)).tiling for path in paths]
    tiles = [set(map(tuple, tiling.xy_px)) for tiling in tilings]
    assert len(set.intersection(*tiles)) > 0.9 * len(set.union(*tiles)) > 40


def test_a_genuine_svs_decodes_as_with_openslide(real_data):
    path, box = real_data / "slides" / "formats" / "CMU-1-Small-Region.svs", Box(0, 0, 2220, 2967)
    with open_slide(path) as ours, VendorSlide(path) as theirs:
        assert np.array_equal(ours.read(0, box), theirs.read(0, box))


def test_the_default_precision_agrees_with_exact(tumor_field, starter, tmp_path):
    path = write_tiff(tmp_path / "a.tif", tumor_field)
    auto, exact = (predict(path, starter, EmbedOptions(precision=p)) for p in ("auto", "exact"))
    assert auto.scores["msi"].probability == pytest.approx(
        exact.scores["msi"].probability, abs=0.02
    )
    assert np.mean(auto.maps.probabilities.argmax(1) == exact.maps.probabilities.argmax(1)) >= 0.98
    assert spearmanr(auto.maps.attention, exact.maps.attention).statistic >= 0.98


def test_a_shift_of_stain_barely_moves_the_score(tumor_field, starter, tmp_path):
    shifts = ([1, 1, 1], [1.25, 0.8, 1], [0.8, 1.25, 1], [0.7, 0.7, 0.7])
    paths = [
        write_tiff(tmp_path / f"{i}.tif", restain(tumor_field, np.array(s)))
        for i, s in enumerate(shifts)
    ]
    results = [predict(path, starter) for path in paths]
    assert np.ptp([result.scores["msi"].probability for result in results]) < 0.1
    assert not any(len(result.tiling.flawed) for result in results)


def on_glass(field, level):
    return np.pad(field, [(448, 448), (448, 448), (0, 0)], constant_values=level)


def at(field, mpp):
    image = Image.fromarray(on_glass(field, 244))
    return np.asarray(image.resize([round(side * 0.5 / mpp) for side in image.size]))


def transparent(field):
    return on_glass(np.dstack([field, np.full_like(field[..., 0], 255)]), 0)


LOSSY = {"compressionargs": {"level": 85}}
SCANS = {
    "0.23, JPEG": lambda p, f: write_pyramid(p, at(f, 0.23), 0.23, compression="jpeg", **LOSSY),
    "0.25, steps of 2": lambda p, f: write_pyramid(p, at(f, 0.25), 0.25, (1, 2, 4)),
    "0.25, odd steps": lambda p, f: write_pyramid(p, at(f, 0.25), 0.25, (1, 1.9, 7)),
    "0.25, strips": lambda p, f: write_tiff(p, at(f, 0.25), 0.25, tile=None, rowsperstrip=16),
    "JPEG 2000": lambda p, f: write_tiff(
        p, at(f, 0.5), compression="jpeg2000", compressionargs={"level": 40}
    ),
    "WebP": lambda p, f: write_tiff(
        p, at(f, 0.5), compression="webp", compressionargs={"level": 85, "lossless": False}
    ),
    "planar on white": lambda p, f: write_tiff(
        p, np.moveaxis(on_glass(f, 255), 2, 0), planarconfig="separate"
    ),
    "grey": lambda p, f: write_tiff(p, on_glass(f, 205)),
    "black": lambda p, f: write_tiff(p, on_glass(f, 0)),
    "transparent": lambda p, f: write_tiff(p, transparent(f)),
}


@pytest.fixture(scope="module")
def plain_scan(tumor_field, starter, tmp_path_factory):
    path = write_tiff(tmp_path_factory.mktemp("scan") / "a.tif", at(tumor_field, 0.5))
    return predict(path, starter, EmbedOptions(use_cache=False))


@pytest.mark.parametrize("kind", SCANS)
def test_one_scene_gives_nearly_one_result_however_it_is_stored(
    kind, tumor_field, plain_scan, starter, tmp_path
):
    result = predict(SCANS[kind](tmp_path / "a.tif", tumor_field), starter)
    cells, plain = (one.tiling.xy_px // one.tiling.tile_px for one in (result, plain_scan))
    assert np.array_equal(cells, plain)
    for task, score in result.scores.items():
        assert score.probability == pytest.approx(plain_scan.scores[task].probability, abs=0.03)
    same = result.maps.probabilities.argmax(1) == plain_scan.maps.probabilities.argmax(1)
    assert (result.status, same.mean() > 0.9) == (Status.OK, True)


@pytest.mark.parametrize(
    ("change", "mpp", "reason"),
    [
        (lambda rgb: rgb, 0.25, "far too small"),
        (lambda rgb: rgb[:1000, :1000], 1.1, "far too large"),
        (
            lambda rgb: np.asarray(Image.fromarray(np.tile(rgb, (3, 3, 1))).reduce(4)),
            0.5,
            "far too small",
        ),
        (lambda rgb: as_ihc(rgb, 3), 0.5, "IHC"),
        (lambda rgb: as_ihc(rgb, 0), 0.5, "IHC"),
        (lambda _: np.tile(immunohistochemistry(), (3, 3, 1)), 0.5, "IHC"),
        (lambda rgb: 255 - rgb, 0.5, "H&E"),
        (
            lambda rgb: (
                np.random.default_rng(0).normal((190, 120, 180), 30, rgb.shape).astype("u1")
            ),
            0.5,
            "No tumor",
        ),
    ],
    ids=[
        "2x off",
        "2x off the other way",
        "4x off",
        "DAB",
        "counterstain",
        "real IHC",
        "inverted",
        "noise",
    ],
)
def test_real_tissue_that_is_not_what_it_claims_gets_no_score(
    tumor_field, starter, tmp_path, change, mpp, reason
):
    result = predict(write_tiff(tmp_path / "a.tif", change(tumor_field), mpp), starter)
    assert result.status == Status.NOT_ASSESSABLE
    assert reason in result.notes[0]
