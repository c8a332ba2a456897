"""A patient is who the user says, and is judged by a threshold that was fitted on patients."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import read_csv, tira
from scipy.special import expit

from tira_engine import (
    Input,
    TiraError,
    calibrate,
    find_inputs,
    predict,
    read_labels,
    read_scores,
    write_outputs,
)
from tira_engine.cohorts.case_table import read_cases
from tira_engine.models.card import read_model_card


@pytest.fixture
def table(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


@pytest.fixture
def inputs(cohort_dir, tmp_path):
    for number, name in enumerate(("hA/001.h5", "hB/001.h5", "hB/002.h5")):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(cohort_dir / f"P0{number}.h5", tmp_path / "in" / name)
    (tmp_path / "in" / "broken.svs").write_text("no slide")
    return tmp_path / "in"


@pytest.fixture
def site(model_dir, table, tmp_path):
    """A model calibrated on 200 patients with three slides each, of whom 60 are MSI-H."""
    rng = np.random.default_rng(1)
    truth = np.arange(200) < 60
    scores = expit(rng.normal(np.where(truth, -0.3, -1.5), 0.6) + rng.normal(0, 0.6, (3, 200)))
    labels = table("site.csv", "patient,msi", *(f"M{n},{int(truth[n])}" for n in range(200)))
    rows = (f"M{n}-{block},{score}" for (block, n), score in np.ndenumerate(scores))
    cohort = read_scores(table("site scores.csv", "slide,msi", *rows), read_labels(labels))
    calibrate(cohort, model_dir, tmp_path / "site")
    return tmp_path / "site", scores[:, truth]


def test_slides_and_patients_each_get_the_sensitivity_that_was_asked_for(site):
    folder, positives = site
    task = read_model_card(folder).tasks["msi"]
    assert np.mean(positives >= task.rule_out_for("slide").threshold) == 0.95
    assert np.mean(positives.mean(axis=0) >= task.rule_out_for("patient").threshold - 1e-12) == 0.95
    assert (task.rule_out.patients, task.rule_out.positives) == (200, 60)


def test_patients_scores_set_no_threshold_for_slides(model_dir, table, tmp_path):
    labels = table("l.csv", "patient,msi", *(f"M{n},{n % 2}" for n in range(60)))
    rows = (f"M{n},2,{n / 100}" for n in range(60))
    cohort = read_scores(table("s.csv", "patient,slides,msi", *rows), read_labels(labels))
    assert calibrate(cohort, model_dir, tmp_path / "m").unit == "patient"
    assert read_model_card(tmp_path / "m").tasks["msi"].rule_out_for("slide") is None


def test_cases_tie_slides_to_patients_and_patients_csv_follows_the_folder(inputs, site, table):
    out, task = inputs.parent / "out", read_model_card(site[0]).tasks["msi"]
    cases = table("c.csv", "patient,slide", "007,hA\\001.svs", "B,hB/001", "B,002", "C,broken.svs")
    tira("predict", inputs, "--cases", cases, "--model", site[0], "--out", out)
    slides = read_csv(out / "scores.csv").set_index("slide")
    patients = read_csv(out / "patients.csv").set_index("patient")
    assert set(patients) == {"slides", "slide", *slides} - {"patient"}
    assert patients["slides"].to_dict() == {"007": 1, "B": 2, "C": 0}
    assert patients.loc["C", "reason"] == "unreadable"
    own = slides.loc[["001 (2)", "002"]]
    mean = np.average(own["msi"], weights=own["tiles_total"])
    assert patients.loc["B", "msi"] == pytest.approx(mean)
    assert own["msi_threshold"].tolist() == pytest.approx([task.rule_out.threshold] * 2)
    assert patients.loc["B", "msi_threshold"] == pytest.approx(task.patient_rule_out.threshold)

    labels = read_labels(table("l.csv", "patient,msi", "001,1", "007,0", "B,1", "C,1"))
    for name in ("scores.csv", "patients.csv"):
        cohort = read_scores(out / name, labels)
        assert cohort.by_patient("msi").to_dict() == pytest.approx(
            {"007": slides.loc["001", "msi"], "B": mean}
        )
        assert cohort.patients_without_score == {"001": "no row", "C": "broken: unreadable"}
        assert cohort.thresholds["msi"] == pytest.approx(task.patient_rule_out.threshold)

    shutil.rmtree(out / "002")
    tira("predict", inputs / "hA", "--model", site[0], "--out", out)
    assert read_csv(out / "patients.csv")["slides"].tolist() == [1, 1, 0]


def test_the_api_keeps_namesakes_apart_and_ties_them(inputs, model, tmp_path):
    for folder, patient in (("hA", "A"), ("hB", "B"), ("hB", None)):
        result = predict(find_inputs([inputs / folder])[0], model)
        write_outputs(result, tmp_path, patient=patient)
    patients = read_csv(tmp_path / "patients.csv").set_index("patient")
    assert patients["slide"].to_dict() == {"A": "001", "B": "001 (2)"}


def test_a_case_who_was_trained_on_is_marked(inputs, model_dir, table, tmp_path):
    cases = table("c.csv", "patient,slide", "p05,002")
    tira("predict", inputs / "hB", "--cases", cases, "--model", model_dir, "--out", tmp_path / "o")
    assert read_csv(tmp_path / "o" / "scores.csv")["trained_on"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(["A,001"], "could be"), (["A,hA/001", "B,hA/001.svs"], "more than one"), (["A,00"], "none")],
)
def test_a_case_table_that_leaves_doubt_is_refused(table, tmp_path, rows, cause):
    items = [Input.at(tmp_path / name / "001.svs") for name in ("hA", "hB")]
    with pytest.raises(TiraError, match=cause):
        read_cases(table("c.csv", "patient,slide", *rows)).tie(items)


def test_namesakes_are_tied_to_no_patient_by_their_names(inputs, model_dir, table, tmp_path):
    tira("predict", inputs, "--model", model_dir, "--out", tmp_path / "out")
    labels = read_labels(table("l.csv", "patient,msi", "001,1", "002,0"))
    cohort = read_scores(tmp_path / "out" / "scores.csv", labels)
    assert (list(cohort.by_patient("msi").index), cohort.namesakes) == (["002"], ("001", "001 (2)"))
    assert "shares its name" in cohort.patients_without_score["001"]
    by_hand = table("s.csv", "slide,msi", "001-HE,0.9", "001-HE (2),0.1")
    assert read_scores(by_hand, labels).by_patient("msi").to_dict() == {"001": 0.9}


def test_a_stated_patient_is_never_cut_to_another_ones_id(table):
    labels = read_labels(table("l.csv", "patient,msi", "P1,1", "P2,0"))
    scores = table("s.csv", "slide,patient,msi", "P1-a,P1-7,0.9", "P1-b,P2,0.2")
    assert read_scores(scores, labels).by_patient("msi").to_dict() == {"P2": 0.2}


def test_evaluate_says_who_has_no_score_and_keeps_the_users_files(table, tmp_path):
    labels = table("l.csv", "patient,msi", "A,1", "B,0", "C,1", "D,0")
    rows = ("A,ok,0.9,", "B,ok,0.2,", "C-1,not_assessable,,no_tumor")
    call = ("evaluate", table("s.csv", "slide,status,msi,reason", *rows), "--labels", labels)
    said = tira(*call, "--out", tmp_path).output
    assert "without a score (2): C (C-1: no_tumor), D (no row)" in said
    assert "could not be checked" in said
    shutil.rmtree(tmp_path / ".tira")
    assert tira(*call, "--out", tmp_path).exit_code == 0, "as an earlier release left them"
    pd.DataFrame({"mine": [1]}).to_csv(tmp_path / "differences.csv")
    assert "in the way" in tira(*call, "--out", tmp_path).output
    assert (tmp_path / "differences.csv").exists()
