import gc
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import STAND_IN, TILE_PX, bag_of, stand_in_encoder, write_tiff

from napari_tira.demo import synthetic
from tira_engine import (
    EmbedOptions,
    LabelOptions,
    TrainingData,
    TrainSettings,
    embed,
    gather_cohort,
    read_labels,
    train,
    write_bag,
)
from tira_engine.core.tissue import DEFAULT_TISSUES, TissueClass, TissueSet
from tira_engine.encoders import runtime
from tira_engine.encoders.registry import DEFAULT_ENCODER, ENCODERS
from tira_engine.models.folder import load_model, save_tissue_model
from tira_engine.models.tissue_classifier import TissueClassifier
from tira_engine.training.examples import Examples
from tira_engine.training.tissue import fit_tissue

WIDTH_PX, HEIGHT_PX = 4300, 3500
SLOW_FILES = ("test_real_slides", "test_panel", "test_study", "test_faults", "test_cluster")


def pytest_collection_modifyitems(items):
    """Start the slow files first, so that both workers finish together."""
    items.sort(key=lambda item: item.path.stem not in SLOW_FILES)
    # The imported libraries are millions of objects, which each garbage collection would visit.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """No test sees the user's cache, worklist or napari settings, or another test's."""
    for variable in ("TIRA_CACHE_DIR", "TIRA_DATA_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(variable, str(tmp_path_factory.mktemp("private")))


@pytest.fixture(scope="session")
def stand_in_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    spec, trunk = stand_in_encoder(folder)
    ENCODERS[STAND_IN] = spec
    return folder, spec, trunk


@pytest.fixture
def encoder(stand_in_files, monkeypatch):
    """The stand-in encoder's record, with its weights where the engine will look."""
    monkeypatch.setenv("TIRA_ENCODER_DIR", str(stand_in_files[0]))
    return stand_in_files[1]


@pytest.fixture(scope="session")
def field_files(stand_in_files):
    spec, trunk = stand_in_encoder(stand_in_files[0], "stand-in-fields", depth=3)
    real = ENCODERS[DEFAULT_ENCODER]
    alike = ("pooling", "tiles_across", "balances_color", "max_upsampling")
    spec = ENCODERS[spec.name] = replace(spec, width=96, **{k: getattr(real, k) for k in alike})
    return stand_in_files[0], spec, trunk


@pytest.fixture
def field_encoder(field_files, encoder):
    """A stand-in that works as the starter's encoder does, on four tiles at a time."""
    return field_files[1]


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that reaches an encoder."""
    sizes, encode = [], runtime.Encoder._encode_batch

    def counting(self, tiles):
        sizes.append(len(tiles))
        return encode(self, tiles)

    monkeypatch.setattr(runtime.Encoder, "_encode_batch", counting)
    return sizes


@pytest.fixture(scope="session")
def scene():
    pixels = synthetic.draw_slide(WIDTH_PX, HEIGHT_PX)
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def slide(scene, tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "drawn.tiff"
    synthetic.write_slide(scene, path)
    return path


@pytest.fixture(scope="session")
def stroma_slide(scene, tmp_path_factory):
    rgb = np.tile(scene[2016:2464, 3024:3472], (6, 9, 1))
    return write_tiff(tmp_path_factory.mktemp("stroma") / "stroma.tif", rgb)


@pytest.fixture(scope="session")
def slide_bag(slide, stand_in_files):
    options = EmbedOptions(precision="exact", use_cache=False, encoder_dir=stand_in_files[0])
    return embed(slide, STAND_IN, options)


@pytest.fixture(scope="session")
def class_features(slide_bag):
    """The drawn slide's features, by what was drawn at each tile's center."""
    x, y = ((slide_bag.tiling.xy_px + TILE_PX // 2) // 16).T
    kinds = synthetic.layout(WIDTH_PX, HEIGHT_PX)[y, x]
    drawn = {"STR": synthetic.STROMA, "TUM": synthetic.TUMOR, "LYM": synthetic.LYMPHOID}
    return {code: slide_bag.features[kinds == kind] for code, kind in drawn.items()}


@pytest.fixture(scope="session")
def tissue(class_features, slide_bag):
    bags = [bag_of(rows, slide_bag.recipe, code) for code, rows in class_features.items()]
    fitted = fit_tissue(Examples(tuple(bags)))
    # The made-up cohort below adds noise and a signal, which real tiles of this slide lack.
    return replace(fitted, card=fitted.card.model_copy(update={"max_strangeness": 25.0}))


@pytest.fixture(scope="session")
def tissue_dir(tissue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tissue")
    save_tissue_model(tissue, folder)
    return folder


@pytest.fixture(scope="session")
def cohort_dir(class_features, slide_bag, tmp_path_factory):
    """Forty made-up patients. The tumor tiles of the MSI-H ones carry a planted shift."""
    folder, rng = tmp_path_factory.mktemp("cohort"), np.random.default_rng(0)
    spread = slide_bag.features.std(axis=0)
    signal = 0.5 * spread * rng.choice([-1, 1], len(spread))
    lines = ["patient,cohort,msi,tmb,braf"]
    for number in range(40):
        is_high = number % 3 == 0
        counts = {"TUM": 25, "STR": rng.integers(6, 25), "LYM": rng.integers(1, 25)}
        parts = [rng.choice(class_features[code], count) for code, count in counts.items()]
        parts[0] = parts[0] + signal * (is_high - 0.4)
        features = np.concatenate(parts)
        features += 0.1 * spread * rng.standard_normal(features.shape)
        write_bag(bag_of(features, slide_bag.recipe), folder / f"P{number:02}.h5")
        tmb = "" if number % 7 == 0 else 30 if is_high else 2.5
        cohort = "READ" if number % 4 == 1 else "COAD"
        lines.append(f"P{number:02},{cohort},{'MSI-H' if is_high else 'MSS'},{tmb},{int(is_high)}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="session")
def training_data(cohort_dir, tissue):
    return TrainingData(gather_cohort([cohort_dir], read_labels(cohort_dir / "labels.csv")), tissue)


@pytest.fixture(scope="session")
def model_files(training_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "small"
    settings = TrainSettings(
        pooled_tissue=("TUM",), standardize=True, stage1_epochs=10, epochs=4, patience=0
    )
    train(training_data, folder, settings, plots=False)
    return folder


@pytest.fixture
def model_dir(model_files, encoder):
    """A small ensemble over the stand-in encoder, which pools tumor tiles."""
    return model_files


@pytest.fixture
def model(model_dir):
    return load_model(model_dir)


@pytest.fixture(scope="session")
def four_tissues(tissue):
    """The same classifier, cut down to TUM, STR, LYM and a class NEC that it never finds."""
    rows = DEFAULT_TISSUES.indices("TUM", "STR", "LYM", "DEB")
    usual = [DEFAULT_TISSUES.classes[row] for row in rows[:3]]
    tissues = TissueSet((*usual, TissueClass("NEC", "Necrosis", "#444444")))
    state = tissue.classifier.state_dict()
    classifier = TissueClassifier(tissue.recipe.width, 4).eval().requires_grad_(False)
    classifier.load_state_dict({k: v[rows] if "layers.3" in k else v for k, v in state.items()})
    tiles = {code: tissue.card.tiles.get(code, 0) for code in tissues.codes}
    card = tissue.card.model_copy(update={"classes": tissues.classes, "tiles": tiles})
    return replace(tissue, card=card, classifier=classifier)


@pytest.fixture(scope="session")
def braf_model_files(cohort_dir, four_tissues, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "braf"
    labels = read_labels(cohort_dir / "labels.csv", LabelOptions(tasks=["BRAF"]))
    quick = {"folds": 2, "stage1_epochs": 2, "epochs": 4, "patience": 0, "reference": "none"}
    settings = TrainSettings(pooled_tissue="TUM", standardize=True, **quick)
    data = TrainingData(gather_cohort(cohort_dir, labels), four_tissues, organs="colorectal")
    train(data, folder, settings, plots=False)
    return folder


@pytest.fixture
def braf_model_dir(braf_model_files, encoder):
    """A model of one task, BRAF, and four tissue classes. It pools tumor tiles."""
    return braf_model_files


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TIRA_TEST_DATA"):
        pytest.skip("TIRA_TEST_DATA does not name the folder of real data")
    folder = Path(os.environ["TIRA_TEST_DATA"]).resolve()
    return folder / "data" if (folder / "data").is_dir() else folder
