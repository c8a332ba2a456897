from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import read_csv, tira
from scipy.stats import spearmanr
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from tira_engine import (
    LabelOptions,
    TiraError,
    evaluate,
    load_model,
    plot_evaluation,
    read_bag,
    read_labels,
    read_scores,
    score_bag,
)
from tira_engine.evaluation import curves, measures
from tira_engine.evaluation.metrics import resample_counts
from tira_engine.evaluation.screening import read_selection, select
from tira_engine.models.card import read_model_card
from tira_engine.models.records import records_file
from tira_engine.topology.names import DESCRIPTORS


@pytest.fixture
def cohort():
    rng = np.random.default_rng(0)
    truth = rng.random(150) < 0.3
    return truth, (0.6 * rng.random(150) + 0.3 * truth).round(2) + 0.003


def test_every_measure_of_a_resample_matches_scikit_learn(cohort):
    counts = next(resample_counts(150, 20))
    ours = measures.all_measures(*cohort, 0.45, counts)
    for index, drawn in enumerate(counts.astype(int)):
        truth, scores = (np.repeat(values, drawn) for values in cohort)
        false_alarms, hits, cuts = sk.roc_curve(truth, scores, drop_intermediate=False)
        at = np.argmax(hits >= 0.95 - 1e-12)
        bins = pd.Series(scores - truth).groupby(np.floor(scores * 10))
        expected = {
            "auroc": sk.roc_auc_score(truth, scores),
            "auprc": sk.average_precision_score(truth, scores),
            "balanced_accuracy": sk.balanced_accuracy_score(truth, scores >= 0.45),
            "sensitivity": sk.recall_score(truth, scores >= 0.45),
            "specificity": sk.recall_score(~truth, scores < 0.45),
            "ece": (bins.mean().abs() * bins.size()).sum() / 150,
            "brier": sk.brier_score_loss(truth, scores),
            "specificity_at_95_sensitivity": 1 - false_alarms[at],
            "npv_at_95_sensitivity": sk.precision_score(~truth, scores < cuts[at]),
        }
        assert {name: values[index] for name, values in ours.items()} == pytest.approx(expected)


def test_the_curves(cohort):
    truth, scores = cohort
    observed, predicted = calibration_curve(truth, scores, n_bins=5, strategy="quantile")
    points = curves.calibration_points(truth, scores)
    assert (
        pytest.approx(np.array([observed, predicted]))
        == points[["observed", "predicted"]].to_numpy().T
    )
    at = curves.decision_points(truth, scores).set_index("threshold").loc[0.2]
    called = scores >= 0.2
    assert at["net_benefit"] == pytest.approx(
        (np.sum(called & truth) - np.sum(called & ~truth) / 4) / 150
    )
    assert at["treat_all"] == pytest.approx(truth.mean() - (1 - truth.mean()) / 4)


def test_two_models_are_compared_on_the_same_resamples(cohort, tmp_path):
    truth, scores = cohort
    ids = [f"P{number}" for number in range(150)]
    pd.DataFrame({"patient": ids, "msi": truth}).to_csv(tmp_path / "labels.csv")
    other = (scores + np.random.default_rng(1).normal(0, 0.02, 150)).clip(0, 1)
    for name, values, enrichment in (("a", scores, 2.0 + truth), ("b", other, 1.0)):
        (tmp_path / name).mkdir()
        pd.DataFrame({"slide": ids, "msi": values})[::-1].to_csv(tmp_path / name / "scores.csv")
        table = pd.DataFrame({"slide": ids, "interface_enrichment": enrichment})
        table.to_csv(tmp_path / name / "descriptors.csv")
    tables = [tmp_path / name / "scores.csv" for name in "ab"]
    done = tira("evaluate", *tables, "--labels", tmp_path / "labels.csv", "--out", tmp_path)
    assert done.exit_code == 0, done.output
    alone, gap = (read_csv(tmp_path / f"{name}.csv").iloc[0] for name in ("metrics", "differences"))
    assert list(alone.index[:5]) == ["task", "metric", "value", "low", "high"]
    assert gap["value"] == pytest.approx(
        sk.roc_auc_score(truth, scores) - sk.roc_auc_score(truth, other)
    )
    assert gap["high"] - gap["low"] < (alone["high"] - alone["low"]) / 4
    paired = read_csv(tmp_path / "enrichment.csv").query("minus == 'b'")
    assert paired["value"].tolist() == pytest.approx([1 + truth.mean(), 2])
    assert (tmp_path / "calibration.png").stat().st_size > 5000


def test_training_patients_pass_out_of_fold_but_not_as_an_external_cohort(
    model_dir, cohort_dir, tmp_path
):
    given = ("--labels", cohort_dir / "labels.csv", "--out", tmp_path / "e")
    assert tira("evaluate", records_file(model_dir), *given).exit_code == 0
    metrics = read_csv(tmp_path / "e" / "metrics.csv").set_index(["task", "metric"])
    card = read_model_card(model_dir).tasks["tmb"]
    assert metrics.loc[("tmb", "auroc"), "low"] == pytest.approx(card.auroc_low)
    assert ("msi", "balanced_accuracy") not in metrics.index, "its threshold was set on these"
    tira(
        "predict",
        cohort_dir / "P00.h5",
        cohort_dir / "P01.h5",
        "--model",
        model_dir,
        "--out",
        tmp_path,
    )
    assert "trained on patient P00" in read_csv(tmp_path / "scores.csv").loc[0, "notes"]
    assert "used to train" in tira("evaluate", tmp_path / "scores.csv", *given).output
    read_csv(tmp_path / "scores.csv").assign(fold=1).to_csv(tmp_path / "with_folds.csv")
    assert "used to train" in tira("evaluate", tmp_path / "with_folds.csv", *given).output


def test_a_model_is_measured_on_its_own_task(braf_model_dir, cohort_dir, tmp_path):
    labels = read_csv(cohort_dir / "labels.csv").rename(columns={"braf": "v600e"})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    given = ("--labels", tmp_path / "labels.csv", "--out", tmp_path / "e")
    assert "--task BRAF=COLUMN" in tira("evaluate", braf_model_dir, *given).output
    refused = tira("evaluate", braf_model_dir, *given, "--task", "msi")
    assert "It has scores for BRAF" in refused.output
    done = tira("evaluate", braf_model_dir, *given, "--task", "BRAF=v600e")
    assert "BRAF AUPRC" in done.output
    metrics = read_csv(tmp_path / "e" / "metrics.csv").set_index("metric")
    assert set(metrics["task"]) == {"BRAF"}
    card = read_model_card(braf_model_dir).tasks["BRAF"]
    assert metrics["value"][["auroc", "auprc"]].tolist() == pytest.approx([card.auroc, card.auprc])
    assert (tmp_path / "e" / "precision_recall.png").is_file()


def test_results_in_memory_are_evaluated_and_plotted(braf_model_dir, cohort_dir):
    model, table = load_model(braf_model_dir), read_csv(cohort_dir / "labels.csv")[:12]
    bags = [read_bag(cohort_dir / f"{name}.h5") for name in table["patient"]]
    options = LabelOptions(tasks=["BRAF"])
    with pytest.raises(TiraError, match="used to train"):
        evaluate(read_scores([score_bag(bags[0], model)], read_labels(table, options)))
    results = [score_bag(replace(bag, name=f"new{bag.name}"), model) for bag in bags]
    labels = read_labels(table.assign(patient="new" + table["patient"]), options)
    tables = evaluate({"ours": read_scores(results, labels)})
    pair = table["braf"], [result.scores["BRAF"].probability for result in results]
    roc, precision_recall, _ = plot_evaluation(tables).axes
    assert [axes.get_legend().texts[0].get_text() for axes in (roc, precision_recall)] == [
        f"ours (AUROC {sk.roc_auc_score(*pair):.2f})",
        f"ours (AUPRC {sk.average_precision_score(*pair):.2f})",
    ]
    assert roc.get_title() == "BRAF"
    assert "BRAF-positive" in set(tables["enrichment"]["group"])


def test_an_unnamed_score_is_taken_only_where_it_can_be_no_other_tasks():
    table = pd.DataFrame({"patient": ["a", "b"], "BRAF": [1, 0], "POLE": [0, 1]})
    scores = pd.DataFrame({"patient": ["a", "b"], "prob": [0.9, 0.2]})
    one, two = (read_labels(table, LabelOptions(tasks=t)) for t in ("BRAF", ["BRAF", "POLE"]))
    assert read_scores(scores, one).by_patient("BRAF").tolist() == [0.9, 0.2]
    for frame, labels in ((scores, two), (scores.assign(msi=0.5), one)):
        with pytest.raises(TiraError, match="has no column 'BRAF'"):
            read_scores(frame, labels)


def test_the_screening_rule_is_a_mean_strictly_above_a_tenth():
    rows = [[0.1] * 5, [0.103, 0.067, 0.103, 0.168, 0.062], [-0.3] * 5, [0.5, np.nan, 0, 0, 0]]
    assert select(pd.DataFrame(rows))["selected"].tolist() == [0, 1, 0, 0]


def test_screen_correlates_by_patient_and_its_selection_reaches_training(
    cohort_dir, tissue_dir, tmp_path
):
    rng, ids = np.random.default_rng(0), [f"P{number}" for number in range(60)]
    genes = pd.DataFrame({"case_id": ids, "CD3E_rnaseq": rng.random(60), "CD8A": rng.random(60)})
    slides = pd.DataFrame({"slide": [f"{name}-HE" for name in ids]})
    slides[list(DESCRIPTORS)] = -genes[["CD8A"] * 18].to_numpy()
    slides["tls_count"] = np.exp(genes["CD3E_rnaseq"])
    genes[::-1].to_csv(tmp_path / "genes.csv")
    slides.to_csv(tmp_path / "d.csv")
    done = tira("screen", tmp_path / "d.csv", "--genes", tmp_path / "genes.csv", "--out", tmp_path)
    assert done.exit_code == 0, done.output
    row = read_csv(tmp_path / "screening.csv").set_index("descriptor").loc["tls_count"]
    assert row["mean_rho"] == pytest.approx(
        (1 + spearmanr(slides["tls_count"], genes["CD8A"])[0]) / 2
    )
    assert read_selection(tmp_path / "screening.csv") == ("tls_count",)
    given = (
        "--labels",
        cohort_dir / "labels.csv",
        "--tissue",
        tissue_dir,
        "--epochs",
        1,
        "--folds",
        2,
    )
    tira(
        "train", cohort_dir, *given, "--select", tmp_path / "screening.csv", "--out", tmp_path / "m"
    )
    assert read_model_card(tmp_path / "m").stage1_targets == ("tls_count",)
