"""Any yes/no label can be trained, and training leaves its curves and plots."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import read_csv, tira, train
from PIL import Image
from sklearn.metrics import average_precision_score

from tira_engine import (
    DEFAULT_TISSUES,
    LabelOptions,
    TiraError,
    TissueClass,
    TissueSet,
    TrainingData,
    TrainSettings,
    gather_cohort,
    held_out_file,
    load_model,
    plot_held_out,
    plot_training,
    read_bag,
    read_curves,
    read_labels,
    read_model_card,
    score_bag,
)
from tira_engine.core.tasks import task_names
from tira_engine.models.card import STARTER_DIR
from tira_engine.models.folder import copy_model

QUICK = TrainSettings(method="abmil", epochs=1, folds=2)


@pytest.mark.parametrize(
    "names", ["", "<b>", "1x", "Status", "x_sd", "M-SI", ["a", "A"], ["HER2", "her2-low"], []]
)
def test_names_that_could_not_be_told_apart_in_a_table_are_refused(names):
    with pytest.raises(TiraError) as refusal:
        task_names(names)
    assert refusal.value.code == "bad_task"


def test_a_task_keeps_its_spelling_unless_it_is_built_in():
    assert TrainSettings(tasks=["CIMP-high", "MSI"]).tasks == ("CIMP-high", "msi")


def test_a_tissue_set_needs_the_classes_that_the_descriptors_are_defined_by():
    with pytest.raises(TiraError, match="include TUM, LYM, STR"):
        TissueSet(DEFAULT_TISSUES.classes[:-1])
    with pytest.raises(TiraError, match="not a tissue class"):
        TissueClass("NEC", "<b>", "#444444")


def test_a_model_learns_its_own_task_and_never_speaks_of_msi(braf_model_dir, cohort_dir):
    model = load_model(str(braf_model_dir))
    card, rows = model.card, read_csv(held_out_file(model))
    truth = read_csv(cohort_dir / "labels.csv")["braf"]
    assert (list(card.tasks), card.outputs) == (["BRAF"], ("BRAF",))
    assert card.tissues.codes == ("TUM", "STR", "LYM", "NEC")
    assert card.tasks["BRAF"].auroc > 0.9
    assert card.tasks["BRAF"].auprc == pytest.approx(average_precision_score(truth, rows["BRAF"]))
    assert rows["BRAF_label"].tolist() == truth.tolist()
    assert "14 BRAF-positive" in card.performance("BRAF")
    assert "msi" not in " ".join([*card.summary(), *rows, repr(model), repr(card)]).lower()
    score = score_bag(read_bag(cohort_dir / "P00.h5"), model, 0.1).scores["BRAF"]
    assert score.folds[rows["fold"][0] - 1] == pytest.approx(rows["BRAF"][0], abs=1e-3)


def test_the_command_trains_several_tasks_and_leaves_curves_and_plots(
    cohort_dir, tissue_dir, tmp_path
):
    labels = read_csv(cohort_dir / "labels.csv")
    labels.assign(other=1 - labels["braf"], EBV="").to_csv(table := tmp_path / "labels.csv")
    tasks = ("--task", "POLE=other", "--task", "EBV", "--task", "BRAF")
    options = ("--tissue", tissue_dir, "--epochs", 4, "--folds", 2, "--standardize")
    out = tmp_path / "m"
    done = tira("train", cohort_dir, "--labels", table, *tasks, *options, "--out", out)
    assert done.exit_code == 0, done.output
    card = read_model_card(out)
    assert [(task, one.positives) for task, one in card.tasks.items()] == [
        ("POLE", 26),
        ("BRAF", 14),
    ]
    assert min(one.auroc for one in card.tasks.values()) > 0.8
    assert card.training.notes["task_not_learnt"].startswith("EBV was not learnt")

    copy_model(out, card, copy := tmp_path / "copy")
    curves = read_curves(str(copy))
    for _, curve in curves.groupby(["stage", "fold"]):
        assert curve["kept"].sum() == 1
        assert curve["loss"].iloc[-1] < curve["loss"].iloc[0]
        assert curve["validation_loss"].notna().all()
    assert curves.groupby(["stage", "fold"]).size().tolist() == [50, 50, 4, 4]
    drawn = plot_training(copy).axes[2].lines[1].get_ydata()
    assert np.array_equal(drawn, curves["validation_auroc"][-4:])
    legend = plot_held_out(copy).axes[3].get_legend().get_texts()[0].get_text()
    assert f"AUROC {card.tasks['BRAF'].auroc:.2f}" in legend
    for name in ("curves.png", "held_out.png"):
        with Image.open(copy / name) as picture:
            assert picture.width > 1000

    (path := copy / "model.json").write_text(
        json.dumps(json.loads(path.read_text()), sort_keys=True)
    )
    assert list(read_model_card(copy).tasks) == ["POLE", "BRAF"]


def test_patients_without_the_main_label_are_left_out_and_not_taken_as_negative(
    cohort_dir, tissue_dir, tmp_path
):
    labels = read_labels(cohort_dir / "labels.csv", LabelOptions(tasks=["msi", "tmb"]))
    data, said = TrainingData(gather_cohort(cohort_dir, labels), str(tissue_dir)), []
    card = train(data, str(tmp_path / "m"), replace(QUICK, tasks="tmb"), on_note=said.append).card
    assert (card.outputs, len(card.training.patients)) == (("tmb",), 34)
    assert (said[0].code, len(said[0].values["patients"])) == ("unlabelled_left_out", 6)
    with pytest.raises(TiraError, match="No patient has a label for BRAF"):
        train(data.cohort, tmp_path / "n", replace(QUICK, tasks="BRAF"))
    with pytest.raises(TiraError, match="no tissue class NEC"):
        train(data, tmp_path / "n", replace(QUICK, pooled_tissue="NEC"))


def test_plots_that_cannot_be_made_say_what_is_missing(braf_model_dir, tmp_path):
    with pytest.raises(TiraError, match="no learning curves"):
        plot_training(STARTER_DIR)
    shared = shutil.copytree(braf_model_dir, tmp_path / "shared")
    assert len(plot_training(shared).axes) == 2
    with pytest.raises(TiraError, match="records are not beside it"):
        plot_held_out(shared)
