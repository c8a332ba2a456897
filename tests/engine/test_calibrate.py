import numpy as np
import pandas as pd
import pytest
from helpers import tira

from tira_engine import TiraError, load_model, predict, read_labels, read_scores
from tira_engine.evaluation.rule_out import fit_rule_out
from tira_engine.models.card import read_model_card
from tira_engine.models.records import records_file


def cohort(positives):
    return np.arange(positives + 60) < positives, np.r_[
        np.linspace(0.61, 1, positives), np.linspace(0, 0.885, 60)
    ]


def test_the_threshold_by_hand():
    rule = fit_rule_out(*cohort(40))
    assert (rule.threshold, rule.sensitivity) == (pytest.approx(0.63), 0.95)
    assert rule.specificity == pytest.approx(42 / 60, abs=1 / 59)
    assert rule.tests_saved == pytest.approx((2 + 60 * rule.specificity) / 100)
    assert rule.sensitivity_low == pytest.approx(0.851, abs=1e-3)


def test_the_confidence_bound_holds_95_times_in_100():
    rng, truth = np.random.default_rng(0), np.arange(60) < 45
    rules = [fit_rule_out(truth, rng.random(60)) for _ in range(2000)]
    assert np.mean([1 - r.threshold >= r.sensitivity_low for r in rules]) == pytest.approx(
        0.95, abs=0.015
    )


@pytest.mark.parametrize(("positives", "sensitivity"), [(19, 0.95), (10, 0.8), (60, 0.99)])
def test_too_few_positives_are_refused(positives, sensitivity):
    with pytest.raises(TiraError, match="needs at least"):
        fit_rule_out(*cohort(positives), sensitivity)


@pytest.fixture
def calibrating(model_dir, tmp_path):
    def run(prefix="local", **columns):
        truth, scores = cohort(40)
        ids = [f"{prefix}{number:02}" for number in range(100)]
        pd.DataFrame({"patient": ids, "msi": truth}).to_csv(tmp_path / "labels.csv", index=False)
        rows = {"slide": [f"{name}_HE" for name in ids], "status": "ok", "msi": scores} | columns
        pd.DataFrame(rows).to_csv(tmp_path / "scores.csv", index=False)
        given = ("--labels", tmp_path / "labels.csv", "--model", model_dir)
        return tira("calibrate", tmp_path / "scores.csv", *given, "--out", tmp_path / "site")

    return run


def test_only_the_calibrated_copy_rules_out(calibrating, slide, model, tmp_path):
    done = calibrating(model_id=model.card.weights_id)
    assert done.exit_code == 0, done.output
    assert "lower confidence bound 85.1%" in done.output
    before, after = (
        predict(slide, m, organ="colorectal").scores["msi"]
        for m in (model, load_model(tmp_path / "site"))
    )
    assert before.folds == after.folds
    assert "threshold" in before.verdict
    assert after.verdict == (
        "MSI-H unlikely" if after.probability < 0.63 else "MSI-H not ruled out"
    )


def test_the_models_own_task_is_calibrated(braf_model_dir, tmp_path):
    truth, scores = cohort(40)
    ids = [f"local{number}" for number in range(100)]
    labels = pd.DataFrame({"patient": ids, "msi": ~truth, "BRAF status": truth})
    labels.to_csv(tmp_path / "labels.csv")
    pd.DataFrame({"slide": ids, "BRAF": scores}).to_csv(tmp_path / "scores.csv")
    given = ("--labels", tmp_path / "labels.csv", "--model", braf_model_dir)
    command = ("calibrate", tmp_path / "scores.csv", *given, "--out", tmp_path / "site")
    assert "Its tasks are: BRAF" in tira(*command, "--task", "msi").output
    assert "100 patients, 40 BRAF-positive" in tira(*command).output
    rule = read_model_card(tmp_path / "site").tasks["BRAF"].rule_out_for("slide")
    assert rule.threshold == pytest.approx(0.63)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_id": "deadbeef"}, "another model"),
        ({"partial": 1}, "partial"),
        ({"prefix": "P"}, "used to train"),
        ({"msi": 55}, "not a probability"),
        ({"status": "failed"}, "No scored row"),
    ],
)
def test_scores_that_would_give_a_false_threshold_are_refused(
    calibrating, tmp_path, changes, cause
):
    done = calibrating(**changes)
    assert (done.exit_code, cause in done.output, (tmp_path / "site").exists()) == (1, True, False)


def test_out_of_fold_scores_count_as_unseen_for_their_own_model_alone(model_dir, cohort_dir):
    scores = read_scores(records_file(model_dir), read_labels(cohort_dir / "labels.csv"))
    scores.require_unseen(read_model_card(model_dir))
    with pytest.raises(TiraError, match="scored by another model"):
        scores.require_unseen(read_model_card())
