"""No held-out label reaches training, and what a cohort cannot teach is said."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import bag_of, read_csv, tira, train

from tira_engine import (
    TiraError,
    TrainingData,
    TrainSettings,
    read_bag,
    score_bag,
    write_bag,
)
from tira_engine.cohorts.cases import Case, Cohort
from tira_engine.cohorts.labels import Patient
from tira_engine.encoders.recipe import Recipe
from tira_engine.evaluation.metrics import best_threshold
from tira_engine.models.records import records_file
from tira_engine.training import ensemble, stage2, store

QUICK = TrainSettings(stage1_epochs=1, epochs=1, folds=2)
ABMIL = replace(QUICK, method="abmil")
RECIPE = Recipe("noise", "1", "mean", 8)


def noise(folder, patients=24, tiles=lambda is_high: 4, seed=0):
    rng, cases = np.random.default_rng(seed), []
    for number in range(patients):
        patient = Patient(f"P{number:02}", {"msi": number % 3 == 0})
        path = folder / f"{patient.id}.h5"
        write_bag(bag_of(rng.normal(size=(tiles(patient.label("msi")), 8)), RECIPE), path)
        cases.append(Case(patient, (path,)))
    return TrainingData(Cohort(tuple(cases)))


def changed(data, change):
    """`change` takes a patient's number, and gives the fields to replace."""
    cases = [
        replace(case, patient=replace(case.patient, **change(number)))
        for number, case in enumerate(data.cohort.cases)
    ]
    return replace(data, cohort=Cohort(tuple(cases)))


def measured(data, **columns):
    ids = [case.patient.id for case in data.cohort.cases]
    return replace(data, descriptors=pd.DataFrame(columns, ids, dtype=float))


@pytest.mark.parametrize("protocol", ["strict", "paper"])
def test_nothing_known_of_held_out_patients_reaches_their_fold(tmp_path, monkeypatch, protocol):
    monkeypatch.setattr(ensemble, "assign_folds", lambda *_: np.arange(24) % 2)
    is_held_out, gene = np.arange(24) % 2 == 0, np.random.default_rng(1).normal(size=24)
    one = changed(noise(tmp_path), lambda n: {"cohort": "READ" if n < 8 else "COAD"})
    other = changed(
        one, lambda n: {} if n % 2 else {"labels": {"msi": n % 3 != 0}, "cohort": "COAD"}
    )
    settings = replace(QUICK, epochs=4, protocol=protocol, standardize=True, steady=1)
    scores = []
    for name, data in (
        ("one", measured(one, a=gene)),
        ("b", measured(other, a=gene + is_held_out)),
    ):
        train(data, tmp_path / name, settings)
        scores.append(read_csv(records_file(tmp_path / name))["msi"].to_numpy())
    assert np.array_equal(*(part[is_held_out] for part in scores)) == (protocol == "strict")
    assert not np.array_equal(*(part[~is_held_out] for part in scores))


def test_the_epoch_is_picked_inside_the_training_folds():
    patients = [Patient(str(number), {"msi": number % 4 == 0}) for number in range(50)]
    inside, held_out = patients[:40], patients[40:]
    training, validation = stage2.training_and_validation(inside, held_out, TrainSettings())
    assert sorted([*training, *validation], key=inside.index) == inside
    assert [patient.label("msi") for patient in validation] == [True] * 2 + [False] * 6
    fixed = TrainSettings(patience=0)
    assert stage2.training_and_validation(inside, held_out, fixed) == (inside, ())


def test_pure_noise_gives_chance(tmp_path):
    """One cohort's AUROC has a standard deviation of 0.08, so several are averaged."""
    settings = replace(ABMIL, epochs=8, bag_size=4, bags_per_step=16, learning_rate=0.01)
    models = [
        train(noise(tmp_path, patients=60, seed=seed), tmp_path / f"m{seed}", settings)
        for seed in range(4)
    ]
    aurocs = [model.card.tasks["msi"].auroc for model in models]
    assert np.mean(aurocs) == pytest.approx(0.5, abs=0.08)


def test_bags_whose_size_tells_the_label_are_trained_on_at_matched_sizes(tmp_path, monkeypatch):
    sizes, draw = set(), store.BagStore.for_training
    monkeypatch.setattr(
        store.BagStore, "for_training", lambda *a: (sizes.add(len(bag := draw(*a))), bag)[1]
    )
    data = noise(tmp_path, tiles=lambda is_high: 30 if is_high else 5)
    card = train(data, tmp_path / "m", ABMIL).card
    assert sizes == {5}
    assert "AUROC 1.00" in card.training.notes["telling_bag_sizes"]


def test_each_threshold_is_fitted_on_the_unit_that_it_is_applied_to(tmp_path):
    """Each patient has three slides, so half of the positives is a whole number of either unit."""
    slides = noise(tmp_path, patients=36).cohort.cases
    cases = [
        Case(Patient(f"Q{n}", {"msi": n % 3 == 0}), tuple(one.files[0] for one in slides[n::12]))
        for n in range(12)
    ]
    data = TrainingData(Cohort(tuple(cases)))
    model = train(data, tmp_path / "m", replace(ABMIL, sensitivity=0.5))
    card, records = model.card.tasks["msi"], read_csv(records_file(tmp_path / "m"))
    scores = [[score_bag(read_bag(path), model).scores["msi"] for path in c.files] for c in cases]
    held_out = np.array(
        [
            [s.folds[fold - 1] for s in own]
            for own, fold in zip(scores, records["fold"], strict=True)
        ]
    )
    close = partial(pytest.approx, abs=1e-4)
    assert card.threshold == close(np.sort(held_out[::3].ravel())[6])
    assert card.patient_threshold == close(np.sort(held_out[::3].mean(axis=1))[2])
    assert records["msi_threshold"][0] == close(np.sort(records["msi"][::3])[2])
    assert records["msi_slide_mean"].to_numpy() == close(held_out.mean(axis=1))
    assert card.threshold != close(card.patient_threshold)

    (table := tmp_path / "cases.csv").write_text("patient,slide\nX,P00\nX,P12")
    options = ("--model", tmp_path / "m", "--cases", table, "--out", tmp_path / "out")
    assert tira("predict", *cases[0].files[:2], *options).exit_code == 0
    rows, patients = (read_csv(tmp_path / "out" / name) for name in ("scores.csv", "patients.csv"))
    assert rows["msi_threshold"][0] == pytest.approx(card.threshold)
    for value in (patients["msi_threshold"][0], rows["msi_patient_threshold"][0]):
        assert value == pytest.approx(card.patient_threshold)


def test_a_patient_counts_once_towards_the_best_threshold():
    truth, scores = np.array([0, 1, 0, 0, 0, 1], bool), np.array([0.1, 0.2, 0.3, 0.31, 0.32, 0.5])
    assert best_threshold(truth, scores) == pytest.approx(0.41)
    assert best_threshold(truth, scores, np.array([4, 1, 1, 1, 1, 1])) == pytest.approx(0.15)


def test_one_slide_under_two_patients_is_refused(tmp_path):
    data = noise(tmp_path)
    bag = read_bag(tmp_path / "P01.h5")
    write_bag(replace(bag, features=bag.features[::-1]), tmp_path / "P07.h5")
    with pytest.raises(TiraError, match=r"P01\.h5 and P07\.h5 hold the same features"):
        train(data, tmp_path / "m", ABMIL)


def test_a_label_under_another_name_and_a_blank_column_are_no_targets(tmp_path):
    label, gene = np.arange(24) % 3 == 0, np.random.default_rng(1).normal(size=24)
    data = measured(noise(tmp_path), stable=~label, score=gene + 20 * label, empty=np.nan, a=gene)
    said = []
    card = train(data, tmp_path / "m", QUICK, on_note=said.append).card
    assert card.stage1_targets == ("a",)
    assert "stable, score" in card.training.notes["label_targets"]
    assert "empty" in card.training.notes["blank_targets"]
    assert set(card.training.notes.values()) <= set(said) & set(card.summary())
    with pytest.raises(TiraError, match="No stage 1 target is left"):
        train(measured(data, stable=~label), tmp_path / "n", QUICK)


def test_bags_without_coordinates_list_only_the_targets_that_they_have(
    training_data, cohort_dir, tmp_path
):
    features, cases = shutil.copytree(cohort_dir, tmp_path / "features"), []
    for case in training_data.cohort.cases[:12]:
        bag = read_bag(path := features / case.files[0].name)
        write_bag(replace(bag, tiling=replace(bag.tiling, xy_px=None)), path)
        cases.append(replace(case, files=(path,)))
    card = train(replace(training_data, cohort=Cohort(tuple(cases))), tmp_path / "m", QUICK).card
    assert len(card.stage1_targets) == 4
    assert "til_density_k10" in card.training.notes["blank_targets"]


def test_a_reference_of_one_patient_is_not_used(tmp_path):
    data = changed(noise(tmp_path), lambda n: {"cohort": "COAD" if n else "READ"})
    settings = replace(QUICK, without=("biology-attention",))
    model = train(data, tmp_path / "m", settings)
    assert (model.card.training.reference, bool(model.adapters[0].direction.any())) == (None, False)
    assert "1 of the 24" in model.card.training.notes["small_reference"]
    for name in ("READ", "COAD"):
        with pytest.raises(TiraError, match="needs at least 3"):
            train(data, tmp_path / "n", replace(settings, reference=name))


@pytest.mark.parametrize("positives", [0, 1])
def test_a_task_with_too_few_of_a_class_is_not_learnt(tmp_path, positives):
    data = changed(noise(tmp_path), lambda n: {"labels": {"msi": n % 3 == 0, "tmb": n < positives}})
    card = train(data, tmp_path / "m", ABMIL).card
    assert list(card.tasks) == ["msi"]
    assert f"{positives} patients are TMB-H" in card.training.notes["task_not_learnt"]


def test_hospitals_that_leave_a_fold_one_class_to_learn_from_are_refused():
    patients = [Patient(str(n), {"msi": n % 5 == 0}, hospital=f"h{n % 5}") for n in range(50)]
    with pytest.raises(TiraError, match="cannot be split"):
        stage2.assign_folds(patients, TrainSettings(split_by="hospital"))
