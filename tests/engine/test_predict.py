import math
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import shapely
import tifffile
from helpers import as_ihc, bag_of, damage, lattice, write_pyramid, write_svs, write_tiff
from PIL import Image, ImageDraw, ImageFilter

from tira_engine import (
    EmbedOptions,
    Region,
    Status,
    TiraError,
    Watch,
    embed,
    predict,
    read_result,
    score_bag,
    write_bag,
)
from tira_engine.bags.bag import Tiling
from tira_engine.bags.subset import restrict
from tira_engine.core.errors import CancelledError
from tira_engine.prediction.result_file import write_result
from tira_engine.prediction.score import Score
from tira_engine.slides.order import balanced_order
from tira_engine.slides.quality import Flaw
from tira_engine.slides.tiles import TileReader
from tira_engine.storage import cache
from tira_engine.storage.files import cache_dir

LEFT = Region(include=(shapely.box(0, 0, 2016, 3500),))
EXACT = EmbedOptions(precision="exact")


def stopping_after(tiles):
    stop = threading.Event()
    return Watch(
        lambda step: step.stage == "Embedding tiles" and step.done >= tiles and stop.set(),
        stop=stop,
    )


def assert_same(one, other):
    assert np.array_equal(one.tiling.xy_px, other.tiling.xy_px)
    assert one.scores["msi"].folds == pytest.approx(other.scores["msi"].folds, abs=1e-6)
    assert one.descriptors == pytest.approx(other.descriptors, rel=1e-4, nan_ok=True)


def test_a_slide_gives_scores_maps_and_descriptors(slide, model):
    result = predict(slide, model)
    is_tumor = result.maps.probabilities.argmax(axis=1) == result.tissues.index("TUM")
    assert (result.status, result.is_partial, len(result.scores["msi"].folds)) == ("ok", False, 5)
    assert result.maps.attention[is_tumor].sum() == pytest.approx(1)
    assert not result.maps.attention[~is_tumor].any()
    assert 0 < result.maps.interface.sum() <= is_tumor.sum() < result.tiling.count
    assert not any(math.isnan(value) for value in result.descriptors.values())


def test_the_tissue_classifier_reads_unsuppressed_features(model, slide_bag):
    before = score_bag(slide_bag, model)
    for adapter in model.adapters:
        adapter.direction[:] = 48**-0.5
    after = score_bag(slide_bag, model)
    assert np.array_equal(before.maps.probabilities, after.maps.probabilities)
    assert before.scores != after.scores


def test_a_feature_file_and_a_saved_result_give_the_slides_result(slide, model, encoder, tmp_path):
    write_bag(embed(slide, encoder.name), tmp_path / "a.h5")
    result = predict(slide, model)
    write_result(result, tmp_path / "result.h5")
    assert_same(predict(tmp_path / "a.h5", model), result)
    assert_same(read_result(tmp_path / "result.h5"), result)
    assert read_result(tmp_path / "result.h5").tiling.slide == result.tiling.slide
    for options in (EmbedOptions(max_tiles=90), EmbedOptions(region=LEFT)):
        assert_same(predict(tmp_path / "a.h5", model, options), predict(slide, model, options))


def test_the_cache_goes_by_content_recipe_and_precision(slide, scene, model, encoded, tmp_path):
    path = shutil.copy(slide, tmp_path / "a.tiff")
    count = predict(path, model).tiling.count
    predict(shutil.copy(slide, tmp_path / "renamed.tiff"), model)
    assert sum(encoded) == count
    assert predict(path, model, EXACT).precision == "fp32"
    predict(path, model, EmbedOptions(use_cache=False))
    assert sum(encoded) == 3 * count


def test_a_slide_changed_under_the_same_name_size_and_date_is_not_served_stale(
    scene, model, tmp_path
):
    path = write_tiff(tmp_path / "a.tif", scene)
    first, stat = predict(path, model), path.stat()
    write_tiff(path, scene[::-1])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert_same(second := predict(path, model), predict(path, model, EmbedOptions(use_cache=False)))
    assert second.scores != first.scores


def test_a_damaged_cache_is_recomputed_and_an_unwritable_one_is_done_without(
    slide, model, monkeypatch
):
    first = predict(slide, model, EXACT)
    for part in cache_dir().rglob("*.npz"):
        content = bytearray(part.read_bytes())
        content[len(content) // 3] ^= 0xFF
        part.write_bytes(content)
    assert_same(predict(slide, model, EXACT), first)
    monkeypatch.setenv("TIRA_CACHE_DIR", str(slide))
    assert_same(predict(slide, model, EXACT), first)


def test_the_cache_keeps_to_its_limit(slide, model, monkeypatch):
    monkeypatch.setenv("TIRA_CACHE_GB", "0.00001")
    assert predict(slide, model).status == Status.OK
    assert cache.size_bytes() <= 10_000


def test_stop_keeps_a_partial_result_and_predict_resumes_it(slide, model, encoded):
    partial = predict(slide, model, watch=stopping_after(100))
    assert 100 <= partial.tiling.count < partial.tiling.total
    assert partial.notes[0].startswith("Partial")
    assert partial.maps.interface is None
    assert math.isnan(partial.descriptors["til_density_k10"])
    assert partial.descriptors["tumor_abundance"] > 0
    assert_same(predict(slide, model, EmbedOptions(max_tiles=partial.tiling.count)), partial)
    encoded.clear()
    resumed = predict(slide, model)
    assert sum(encoded) == partial.tiling.total - partial.tiling.count
    assert_same(resumed, predict(slide, model, EmbedOptions(use_cache=False, seed=7)))


def test_a_stop_before_any_tile_cancels(slide, model):
    watch = Watch()
    watch.stop.set()
    with pytest.raises(CancelledError):
        predict(slide, model, watch=watch)


def test_a_provisional_score_comes_at_128_tiles_with_its_interval(slide, model):
    early = []
    final = predict(slide, model, watch=Watch(on_provisional=early.append))
    low, high = early[0].scores["msi"].interval
    assert early[0].tiling.count == 128
    assert low < early[0].scores["msi"].probability < high
    assert final.scores["msi"].interval is None


def test_a_cached_region_does_not_bias_a_later_sample(slide, model):
    predict(slide, model, EmbedOptions(region=LEFT))
    sample = predict(slide, model, watch=stopping_after(40))
    options = EmbedOptions(max_tiles=sample.tiling.count, use_cache=False)
    assert_same(sample, predict(slide, model, options))


def test_the_sampling_interval_covers_the_final_score(model, slide_bag):
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(slide_bag.tiling.count, 1500))
    bag = bag_of(slide_bag.features[rows], slide_bag.recipe)
    final = score_bag(bag, model).scores["msi"].probability
    draws = [restrict(bag, EmbedOptions(max_tiles=128, seed=seed)) for seed in range(100)]
    scores = [score_bag(draw, model).scores["msi"] for draw in draws]
    low, high = np.array([score.interval for score in scores]).T
    assert np.mean((low <= final) & (final <= high)) >= 0.9
    assert np.mean(high - low) < 6 * np.std([score.probability for score in scores])


def test_only_the_region_is_embedded(slide, model, encoded):
    hole = shapely.box(1120, 1120, 1568, 1568)
    result = predict(slide, model, EmbedOptions(region=replace(LEFT, exclude=(hole,))))
    centers = result.tiling.xy_px + 112
    assert sum(encoded) == result.tiling.count == result.tiling.total
    assert centers[:, 0].max() < 2016
    assert not shapely.contains_xy(hole, *centers.T).any()
    assert "region" in result.notes[0]
    elsewhere = Region(include=(shapely.box(9e4, 9e4, 1e5, 1e5),))
    assert "no tissue" in predict(slide, model, EmbedOptions(region=elsewhere)).notes[0]


@pytest.mark.parametrize(
    ("change", "mpp", "reason"),
    [
        (lambda rgb: np.full_like(rgb, 240), 0.5, "No tissue"),
        (lambda rgb: rgb[:100, :100], 0.5, "No tissue"),
        (lambda rgb: rgb, 4.0, "too coarse"),
        (lambda rgb: rgb.astype(np.uint16) * 16, 0.5, "16-bit"),
        (lambda rgb: rgb[..., [1, 1, 1]], 0.5, "greyscale"),
        (lambda rgb: as_ihc(rgb[1000:2400, 1500:3700], 3), 0.5, "IHC"),
        (lambda rgb: as_ihc(rgb[1000:2400, 1500:3700], 0), 0.5, "IHC"),
        (lambda rgb: (244 - rgb.clip(max=244)) * np.uint8([0, 1, 1]), 0.5, "fluorescence"),
        (
            lambda rgb: np.asarray(Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(4))),
            0.5,
            "blurred",
        ),
    ],
)
def test_what_cannot_be_scored_gets_a_reason_and_no_score(
    scene, model, tmp_path, change, mpp, reason
):
    result = predict(write_tiff(tmp_path / "a.tif", change(scene), mpp), model)
    assert (result.status, dict(result.scores)) == (Status.NOT_ASSESSABLE, {})
    assert reason in result.notes[0]


def test_too_little_tumor_gives_a_tissue_map_but_no_score(model, class_features, slide_bag):
    features = np.concatenate([class_features["TUM"][20:38], class_features["STR"]])
    bag = bag_of(features, slide_bag.recipe)
    result = score_bag(bag, model)
    assert (result.status, result.maps.attention) == (Status.NOT_ASSESSABLE, None)
    assert (result.reason, result.notes[0].values["min_tumor_mm2"]) == ("no_tumor", 0.25)
    assert result.descriptors["stromal_abundance"] > 0.7
    assert score_bag(bag, model, min_tumor_mm2=0.05).status == Status.OK


def test_unfamiliar_features_and_a_wrong_scale_get_no_score(model, slide_bag):
    strange = replace(slide_bag, features=np.roll(slide_bag.features, 5, axis=1))
    assert "unlike anything" in score_bag(strange, model).notes[0]
    model.tissue.classifier.probe[-1] = 1
    assert "far too small" in score_bag(slide_bag, model).notes[0]


@pytest.mark.parametrize(
    ("color", "is_ink"),
    [((20, 130, 90), True), ((25, 50, 175), True), ((25, 25, 28), True), ((205, 35, 55), False)],
    ids=["green", "blue", "black", "blood"],
)
def test_pen_ink_is_left_out_and_blood_is_not(scene, model, tmp_path, color, is_ink):
    image = Image.fromarray(scene)
    ImageDraw.Draw(image, "RGBA").rectangle((1120, 1570, 2239, 1790), fill=(*color, 220))
    result = predict(write_tiff(tmp_path / "a.tif", np.asarray(image)), model)
    expected = [[x, 1568, Flaw.INK] for x in range(1120, 2240, 224)]
    assert result.tiling.flawed.tolist() == (expected if is_ink else [])
    assert any(note.startswith("Pen ink") and "%" in note for note in result.notes) == is_ink
    assert not result.is_partial


def test_blur_is_left_out(scene, model, tmp_path):
    image, box = Image.fromarray(scene), (1120, 1120, 1792, 1568)
    image.paste(image.crop(box).filter(ImageFilter.GaussianBlur(4)), box)
    result = predict(write_tiff(tmp_path / "a.tif", np.asarray(image)), model)
    expected = [[x, y, Flaw.BLUR] for y in (1120, 1344) for x in (1120, 1344, 1568)]
    assert result.tiling.flawed.tolist() == expected


@pytest.mark.parametrize("through_openslide", [False, True])
def test_a_damaged_tile_costs_only_its_place(
    scene, model, tmp_path, monkeypatch, through_openslide
):
    monkeypatch.setattr(
        "tira_engine.slides.readers.has_aperio_jpeg_2000", lambda _: through_openslide
    )
    path = write_svs(tmp_path / "a.svs", scene)
    damage(path, [7 * 17 + 7])
    result = predict(path, model)
    expected = [[x, y, Flaw.DAMAGE] for y in (1792, 2016) for x in (1792, 2016)]
    assert result.tiling.flawed.tolist() == expected
    assert result.status == Status.OK
    assert result.notes[0].startswith("Unreadable")
    damage(path, range(4 * 17, 9 * 17))
    with pytest.raises(TiraError, match="is damaged"):
        predict(path, model)


def test_damage_to_a_reduced_level_costs_nothing(scene, model, tmp_path):
    path = write_pyramid(tmp_path / "a.tif", scene, 0.5, (1, 4, 16), compression="jpeg")
    whole = predict(path, model)
    damage(path, [0], page=2)
    result = predict(path, model)
    assert result.tiling.count == pytest.approx(whole.tiling.count, rel=0.03)
    assert result.notes == whole.notes


def test_damage_under_the_limit_never_fails_a_slide_by_chance(slide, model, monkeypatch):
    judge, cells = TileReader.judged, predict(slide, model).tiling.xy_px[:, ::-1] // 224
    first = set(map(tuple, cells[balanced_order(cells, 42)[:15]]))
    monkeypatch.setattr(
        TileReader,
        "judged",
        lambda self, cell: (None, Flaw.DAMAGE) if tuple(cell) in first else judge(self, cell),
    )
    early = []
    options, watch = EmbedOptions(use_cache=False), Watch(on_provisional=early.append)
    assert predict(slide, model, options, watch=watch).status == Status.OK
    assert len(early[0].tiling.flawed) > 0.1 * (early[0].tiling.count + len(first))


def test_a_slide_that_changes_while_it_is_read_is_neither_scored_nor_cached(scene, model, tmp_path):
    path = write_tiff(tmp_path / "a.tif", scene)
    copy = shutil.copy(path, tmp_path / "copy.tif")

    def overwrite(step):
        if (step.stage, step.done) == ("Embedding tiles", 50):
            write_tiff(path, scene[::-1])

    with pytest.raises(TiraError, match="changed while it was read"):
        predict(path, model, EXACT, watch=Watch(overwrite))
    assert_same(predict(copy, model, EXACT), predict(copy, model, replace(EXACT, use_cache=False)))


@pytest.mark.parametrize("fill", [0, 30, 128])
def test_padding_that_cuts_through_tiles_is_glass_and_not_ink(scene, model, tmp_path, fill):
    def padded(level):
        rgb = np.pad(scene[900:2700, 900:2700], [(270, 500)] * 2 + [(0, 0)], constant_values=level)
        return predict(write_tiff(tmp_path / f"{level}.tif", rgb), model)

    dark, white = padded(fill), padded(255)
    assert (dark.tiling.count, len(dark.tiling.flawed)) == (white.tiling.count, 0)
    assert dark.scores["msi"].probability == pytest.approx(
        white.scores["msi"].probability, abs=0.02
    )


def test_the_edge_of_a_thin_biopsy_does_not_make_it_unfamiliar(model, slide_bag):
    features, xy_px = slide_bag.features[:40].copy(), lattice(40, across=4)
    is_edge = np.isin(xy_px[:, 0], (0, 672)) | np.isin(xy_px[:, 1], (0, 2016))
    strange = np.roll(features, 5, axis=1)
    for rows, is_refused in ((is_edge, False), (~is_edge, True)):
        bag = bag_of(np.where(rows[:, None], strange, features), slide_bag.recipe, xy_px=xy_px)
        assert ("unlike anything" in " ".join(score_bag(bag, model).notes)) == is_refused


def test_a_file_of_several_scans_says_that_one_was_used(scene, model, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        for rgb, mpp in ((scene[:300], 0.5), (scene[800:2600], 0.5), (scene[::40, ::40], 20)):
            tiff.write(rgb, metadata={"PhysicalSizeX": mpp, "PhysicalSizeY": mpp})
    assert "holds 2 scans" in " ".join(predict(path, model).notes)


def test_reading_overlaps_with_encoding(slide, model, encoded, monkeypatch):
    encoded_at_read, judge = [], TileReader.judged

    def judged(*arguments):
        encoded_at_read.append(sum(encoded))
        return judge(*arguments)

    monkeypatch.setattr(TileReader, "judged", judged)
    predict(slide, model)
    assert 0 < encoded_at_read[-1] < len(encoded_at_read)


def test_only_a_calibrated_complete_score_says_unlikely():
    score = Score("msi", (0.01, 0.03, 0.5), threshold=0.4)
    assert (score.verdict, score.folds_above) == ("below the model's threshold", 1)
    assert replace(score, rule_out=0.2).verdict == "MSI-H unlikely"
    assert replace(score, rule_out=0.1).verdict == "MSI-H not ruled out"
    assert "unlikely" not in replace(score, rule_out=0.2, interval=(0.1, 0.19)).verdict


@pytest.mark.parametrize(
    ("tiles", "low", "expected"), [(512, 0.16, True), (512, 0.14, False), (511, 0.16, False)]
)
def test_a_score_settles_with_a_narrow_interval_from_enough_tiles(
    model, slide_bag, tiles, low, expected
):
    scores = {"msi": Score("msi", (0.2,), threshold=0.4, interval=(low, 0.22))}
    result = replace(score_bag(slide_bag, model), scores=scores, tiling=Tiling(tiles, 9000))
    assert result.is_settled == expected


def test_two_threads_can_score_with_one_model(model, slide_bag):
    """As the worklist and the open slide do."""
    alone = score_bag(slide_bag, model).scores["msi"].folds
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: score_bag(slide_bag, model), range(40)):
            assert result.scores["msi"].folds == pytest.approx(alone)
