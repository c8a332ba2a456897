import json
import shutil
import zipfile
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from helpers import STAND_IN, bag_of, read_csv, tira, train
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from tira_engine import (
    TiraError,
    TrainSettings,
    gather_cohort,
    load_model,
    load_tissue_model,
    read_bag,
    read_labels,
    score_bag,
    write_bag,
)
from tira_engine.cohorts.labels import Patient
from tira_engine.core.progress import quiet
from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.models.card import read_model_card
from tira_engine.models.records import records_file
from tira_engine.models.tira import TiraNetwork
from tira_engine.training import stage2, store
from tira_engine.training.plots import read_curves
from tira_engine.training.samples import patient_descriptors, window_samples

QUICK = TrainSettings(stage1_epochs=2, epochs=2, folds=2)


def test_the_planted_signal_is_learnt_and_the_card_reports_the_out_of_fold_scores(
    model_dir, cohort_dir
):
    card, scores = read_model_card(model_dir), read_csv(records_file(model_dir))
    truth = read_csv(cohort_dir / "labels.csv")["msi"] == "MSI-H"
    msi = card.tasks["msi"]
    assert msi.auroc == pytest.approx(roc_auc_score(truth, scores["msi"]))
    assert msi.auroc > 0.9
    assert msi.patient_threshold is None
    best = max(balanced_accuracy_score(truth, scores["msi"] >= cut) for cut in scores["msi"])
    assert balanced_accuracy_score(truth, scores["msi"] >= msi.threshold) == best
    assert (card.training.reference, msi.patients, card.tasks["tmb"].patients) == ("READ", 40, 34)
    assert truth.groupby(scores["fold"]).sum().between(2, 3).all()


def test_a_threshold_can_be_set_for_a_sensitivity(training_data, cohort_dir, tmp_path):
    card = train(training_data, tmp_path / "m", replace(QUICK, sensitivity=0.5)).card
    is_high = read_csv(cohort_dir / "labels.csv")["msi"] == "MSI-H"
    scores = read_csv(records_file(tmp_path / "m"))["msi"][is_high]
    assert card.tasks["msi"].threshold == pytest.approx(scores.nlargest(7).min())


def test_each_patient_is_scored_by_the_fold_that_did_not_see_them(model, model_dir, cohort_dir):
    for row in read_csv(records_file(model_dir)).head(8).itertuples():
        result = score_bag(read_bag(cohort_dir / f"{row.slide}.h5"), model, min_tumor_mm2=0.1)
        assert result.scores["msi"].folds[row.fold - 1] == pytest.approx(row.msi, abs=1e-3)


def test_training_repeats_resumes_and_streams_to_the_same_weights(
    training_data, tmp_path, monkeypatch
):
    def interrupt(step):
        if "fold 2" in step.stage:
            raise KeyboardInterrupt

    whole = train(training_data, tmp_path / "whole", QUICK)
    with pytest.raises(KeyboardInterrupt):
        train(training_data, tmp_path / "cut", QUICK, on_progress=interrupt)
    assert not (tmp_path / "cut").exists()
    stages = set()
    monkeypatch.setattr(store, "_MEMORY_BUDGET_BYTES", 0)
    resumed = train(
        training_data, tmp_path / "cut", QUICK, on_progress=lambda s: stages.add(s.stage)
    )
    assert resumed.card.weights == whole.card.weights
    assert read_curves(resumed).equals(read_curves(whole))
    assert {stage for stage in stages if stage.startswith("Stage")} == {"Stage 2, fold 2 of 2"}
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "cut",
        "cut.records",
        "whole",
        "whole.records",
    ]
    assert (
        train(training_data, tmp_path / "b", replace(QUICK, seed=1)).card.weights
        != whole.card.weights
    )


def test_a_trained_model_is_never_overwritten(training_data, model_dir):
    with pytest.raises(TiraError, match="already exists"):
        train(training_data, model_dir, QUICK)


def test_early_stopping_keeps_the_best_epoch(monkeypatch):
    aurocs, epochs = iter([0.5, 0.9, 0.6, 0.9, 0.7, 1.0]), iter(range(99))
    monkeypatch.setattr(stage2, "auroc", lambda *_: next(aurocs))
    monkeypatch.setattr(stage2, "_logits", lambda *_: torch.zeros(2, 2).double())

    def mark(network, optimizer, *_):
        optimizer.step()
        network.morphology.bias.data.fill_(next(epochs))

    monkeypatch.setattr(stage2, "_train_epoch", mark)
    held_out = [Patient("a", {"msi": True}), Patient("b", {"msi": False})]
    settings = TrainSettings(patience=3, tasks=("msi", "tmb"))
    best, curve = stage2.fit_fold(TiraNetwork(4, 2), None, [], held_out, settings, "", quiet)
    assert [epoch.validation_auroc for epoch in curve] == [0.5, 0.9, 0.6, 0.9, 0.7]
    assert [epoch.kept for epoch in curve] == [False, True, False, False, False]
    assert curve[0].validation_loss == pytest.approx(np.log(2))
    assert (best.morphology.bias[0], next(epochs)) == (1, 5)


def test_hospitals_are_held_out_whole():
    patients = [Patient(str(i), {"msi": i % 3 == 0}, hospital=f"h{i % 7}") for i in range(70)]
    folds = stage2.assign_folds(patients, TrainSettings(split_by="hospital"))
    assert all(len(set(folds[hospital::7])) == 1 for hospital in range(7))
    with pytest.raises(TiraError, match="at least 5 MSI-H"):
        stage2.assign_folds(patients[:9], TrainSettings())


def test_the_cap_and_the_bag_size_are_seeded_draws(model, slide_bag, tmp_path):
    views = np.stack([slide_bag.features, slide_bag.features + 100])
    capped = store.BagStore(tmp_path, model.adapters[0], TrainSettings(max_tiles=50))
    equal = store.BagStore(tmp_path, model.adapters[0], TrainSettings(bag_size=5))
    for bags in (capped, equal):
        bags.add("a", store.PooledTiles(views, np.arange(views.shape[1])))
    assert (len(capped.for_training("a")), len(equal.for_training("a"))) == (50, 5)
    assert torch.equal(equal.for_scoring("a"), equal.for_scoring("a"))
    shifted = [equal.for_training("a")[:, :48].abs().amax(1) > 100 for _ in range(30)]
    assert {int(rows.sum()) for rows in shifted} == {0, 5}, "a bag is of one view throughout"


def test_a_patients_descriptors_are_averaged_by_tile_count(tissue, class_features, slide_bag):
    tumor = bag_of(class_features["TUM"][[25] * 30], slide_bag.recipe)
    lymphoid = bag_of(class_features["LYM"][[2] * 10], slide_bag.recipe)
    loose = replace(tumor, tiling=replace(tumor.tiling, xy_px=None))
    names = ["lymphocyte_abundance", "til_density_k10"]
    assert patient_descriptors([tumor, lymphoid], tissue, names).tolist() == [0.25, 0.25]
    assert patient_descriptors([loose, lymphoid], tissue, names).tolist() == [0.25, 1.0]


def test_windows_of_a_slide_supply_spatial_targets(tissue, slide_bag):
    samples = list(window_samples(slide_bag, tissue, ["til_density_k10"], window_mm=1.0))
    assert len(samples) > 4
    assert all(sample.tiles <= 81 for sample in samples)
    assert np.std([sample.targets for sample in samples]) > 0


def test_the_train_command_accounts_for_everyone_and_skips_an_absent_task(
    cohort_dir, tissue_dir, tmp_path
):
    features = shutil.copytree(cohort_dir, tmp_path / "features")
    shutil.copy(features / "P01.h5", features / "P01_second slide.h5")
    shutil.copy(features / "P01.h5", features / "P011.h5")
    labels = read_csv(cohort_dir / "labels.csv")[["patient", "msi"]]
    labels.loc[40] = ["absent", "MSS"]
    labels.to_csv(tmp_path / "labels.csv", index=False)
    call = ("train", features, "--labels", tmp_path / "labels.csv", "--tissue", tissue_dir)
    done = tira(*call, "--out", tmp_path / "m", "--epochs", 1, "--folds", 2)
    assert done.exit_code == 0, done.output
    for said in ("40 patients, 41 files", "14 MSI-H", "P011.h5", "absent", "no direction"):
        assert said in done.output
    assert list(score_bag(read_bag(features / "P01.h5"), load_model(tmp_path / "m")).scores) == [
        "msi"
    ]
    assert "must be one of" in tira(*call, "--out", tmp_path / "n", "--reference", "READ").output


def test_features_of_mixed_recipes_are_refused(training_data, cohort_dir, tmp_path):
    features = shutil.copytree(cohort_dir, tmp_path / "features")
    bag = read_bag(features / "P05.h5")
    write_bag(replace(bag, recipe=replace(bag.recipe, pooling="class")), features / "P05.h5")
    cohort = gather_cohort([features], read_labels(features / "labels.csv"))
    with pytest.raises(TiraError, match=r"P05\.h5.*pooling is 'class'"):
        train(replace(training_data, cohort=cohort), tmp_path / "m", QUICK)


def test_train_tissue_reads_a_zip_and_finds_classes_by_name(
    encoder, scene, slide_bag, tissue, tmp_path
):
    classes = tissue.classifier.probabilities(slide_bag.features).argmax(axis=1)
    with zipfile.ZipFile(tmp_path / "tiles.zip", "w") as archive:
        archive.writestr("__MACOSX/junk", "")
        for (x, y), index in zip(slide_bag.tiling.xy_px[::2], classes[::2], strict=True):
            with archive.open(
                f"SET/{DEFAULT_TISSUES.codes[index].lower()}/{x}_{y}.png", "w"
            ) as file:
                Image.fromarray(scene[y : y + 224, x : x + 224]).save(file, "png")
    done = tira(
        "train-tissue", tmp_path / "tiles.zip", "--encoder", STAND_IN, "--out", tmp_path / "t"
    )
    assert done.exit_code == 0, done.output
    found = load_tissue_model(tmp_path / "t").classifier.probabilities(slide_bag.features)
    assert np.mean(found.argmax(axis=1)[1::2] == classes[1::2]) > 0.8
    assert not found[:, DEFAULT_TISSUES.index("ADI")].any()
    (tmp_path / "odd" / "tumour").mkdir(parents=True)
    assert "It has tumour" in tira("train-tissue", tmp_path / "odd", "--out", tmp_path / "u").output


def test_a_folder_may_name_several_classes_and_hold_feature_files(
    encoder, class_features, slide_bag, tmp_path
):
    stroma = class_features["STR"]
    parts = class_features | {"STR": stroma[::2], "NOT-TUM": stroma[1::2], "STR+MUS": stroma[::3]}
    for label, rows in (parts | {"ade": class_features["TUM"] + 1, "nec": stroma - 1}).items():
        (tmp_path / "set" / label).mkdir(parents=True)
        write_bag(bag_of(rows, slide_bag.recipe), tmp_path / "set" / label / "a.h5")
    call = ("train-tissue", tmp_path / "set", "--encoder", STAND_IN, "--out", tmp_path / "t")
    assert "--class" in tira(*call).output
    assert tira(*call, "--class", "tum").exit_code == 2
    done = tira(*call, "--class", "nec=Necrosis")
    assert done.exit_code == 0, done.output
    own = load_tissue_model(str(tmp_path / "t"))
    assert (own.card.classes[9].label, own.card.tiles["NEC"]) == ("Necrosis", len(stroma))
    assert (own.classifier.probabilities(stroma - 1).argmax(axis=1) == 9).all()
    classifier, tumor = load_tissue_model(tmp_path / "t").classifier, class_features["TUM"]
    found = classifier.probabilities(stroma[1::2])
    assert np.mean(found.argmax(axis=1) == DEFAULT_TISSUES.index("STR")) > 0.8
    assert not found[:, DEFAULT_TISSUES.index("MUS")].any()
    assert (
        classifier.probabilities(tumor + 1).argmax(axis=1) == DEFAULT_TISSUES.index("TUM")
    ).all()
    assert (
        classifier.adenoma_chances(tumor).max() < 0.5 < classifier.adenoma_chances(tumor + 1).min()
    )


def test_steadying_damps_what_views_change_and_is_saved(training_data, cohort_dir, tmp_path):
    rng, features = np.random.default_rng(0), shutil.copytree(cohort_dir, tmp_path / "features")
    scale = read_bag(features / "P00.h5").features.std(axis=0)
    stain, other = (scale * rng.choice([-1, 1], (2, len(scale)))).astype(np.float32)
    for path in features.glob("*.h5"):
        bag = read_bag(path)
        write_bag(replace(bag, views=np.stack([bag.features + stain, bag.features - stain])), path)
    cohort = gather_cohort([features], read_labels(features / "labels.csv"))
    settings = replace(QUICK, standardize=True, steady=5, reference="none")
    adapter = train(replace(training_data, cohort=cohort), tmp_path / "m", settings).adapters[0]
    moves = adapter.residual(torch.tensor(np.stack([stain, other]))) - adapter.residual(
        torch.zeros(48)
    )
    assert moves[0].norm() < 0.2 * moves[1].norm()


def edit_card(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda m: (m / "model.json").unlink(), "not a model folder"),
        (lambda m: (m / "model.json").write_text("{"), r"model\.json is damaged"),
        (lambda m: (m / "fold_3.safetensors").unlink(), r"fold_3\.safetensors is missing"),
        (
            lambda m: shutil.copy(m / "fold_1.safetensors", m / "fold_2.safetensors"),
            "another model",
        ),
        (lambda m: edit_card(m, folds=3), "not those it describes"),
        (lambda m: edit_card(m, tissue=None), "not those it describes"),
        (lambda m: edit_card(m, tasks={}), "damaged: tasks"),
        (lambda m: edit_card(m, outputs=["BRAF", "tmb"]), "not those of its outputs"),
        (lambda m: edit_card(m, outputs=["msi", "<b>"]), "damaged: '<b>' cannot name"),
        (lambda m: edit_card(m, pooled_tissue=["NEC"]), "pools a tissue class"),
        (lambda m: edit_card(m, format_version=99), "newer"),
        (lambda m: edit_card(m, weights={"../x.safetensors": ""}), "damaged: weights"),
        (lambda m: edit_card(m, stage1_targets=["a"]), "does not fit"),
    ],
)
def test_a_spoilt_model_folder_is_refused_by_name(model_dir, tmp_path, spoil, cause):
    spoil(folder := shutil.copytree(model_dir, tmp_path / "m"))
    with pytest.raises(TiraError, match=cause):
        load_model(folder)


def test_a_spoilt_feature_file_is_refused_by_name(slide_bag, tmp_path):
    path = tmp_path / "a.h5"
    write_bag(replace(slide_bag, features=slide_bag.features * np.nan), path)
    with pytest.raises(TiraError, match=r"a\.h5.*not finite"):
        read_bag(path)
    write_bag(slide_bag, path)
    with h5py.File(path, "r") as file:
        offset = file["features"].id.get_chunk_info(0).byte_offset
    whole = path.read_bytes()
    for content in (whole[:5000], whole[:offset] + b"\1\2\3\4" + whole[offset + 4 :]):
        path.write_bytes(content)
        with pytest.raises(TiraError, match=r"a\.h5 is damaged"):
            read_bag(path)
