"""A made-up cohort with coordinates, through every table and figure."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import STAND_IN, bag_of, predict_targets, read_csv, tira
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import roc_auc_score

from tira_engine import (
    Cohort,
    Patient,
    TiraError,
    TrainSettings,
    check_study,
    describe,
    load_model,
    read_bag,
    run_study,
    write_bag,
)
from tira_engine.cohorts.cases import Case
from tira_engine.study import runs
from tira_engine.study.inputs import Inputs
from tira_engine.study.plan import read_plan

QUICK = "[training]\nfolds = 2\nstandardize = true\nepochs = 2\nstage1_epochs = 25\n"
ENCODER = f"[encoders.{STAND_IN}]\ntissue = 'tissue'\n"
COHORTS = "".join(
    f"[cohorts.{name}]\nfeatures = '{{encoder}}/{folder}'\nlabels = '{folder}.csv'\n"
    f"only = '{name}'\ncancer = '{cancer}'\nsite = '{site}'\n"
    for name, folder, cancer, site in (
        ("COAD", "source", "bowel", "here"),
        ("READ", "source", "bowel", "here"),
        ("STAD", "target", "stomach", "here"),
        ("AWAY", "target", "bowel", "there"),
    )
)
SOURCE = (
    "[sources.CRC]\ncohorts = ['COAD', 'READ']\nreference = 'READ'\ntargets = ['STAD', 'AWAY']\n"
)
RECIPROCAL = "[sources.Back]\ncohorts = ['STAD', 'READ']\nreference = 'READ'\ntargets = ['COAD']\n"
SCREENING = "[screening]\ncohort = 'COAD'\ngenes = 'source.csv'\n"
SMALL = "methods = ['tira']\nablations = []\n" + QUICK + ENCODER + COHORTS + SOURCE


def write_cohort(root, part, sizes, class_features, recipe, seed):
    """MSI-H tumor tiles carry a shift, and a gene follows the number of lymphocyte tiles."""
    rng, rows = np.random.default_rng(seed), []
    spread = np.concatenate(list(class_features.values())).std(axis=0)
    signal = spread * np.random.default_rng(0).choice([-0.5, 0.5], len(spread))
    for cohort, size in sizes.items():
        for number in range(size):
            name, is_high = f"{cohort}{number:02}", number % 2
            counts = {"TUM": 12, "LYM": rng.integers(1, 12), "STR": rng.integers(6, 12)}
            tiles = np.concatenate([rng.choice(class_features[c], n) for c, n in counts.items()])
            tiles[:12] += signal * (is_high - 0.5)
            tiles += 0.1 * spread * rng.standard_normal(tiles.shape)
            write_bag(bag_of(tiles, recipe), root / STAND_IN / part / f"{name}.h5")
            gene = counts["LYM"] + rng.normal()
            rows.append((name, cohort, is_high, 2 + 20 * is_high, f"H{number % 3}", gene))
    columns = ["patient", "cohort", "msi", "tmb", "hospital", "CD8A"]
    pd.DataFrame(rows, columns=columns).to_csv(root / f"{part}.csv", index=False)


@pytest.fixture(scope="module", autouse=True)
def without_training_plots():
    """Drawing them takes longer than training these models does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tira_engine.training.ensemble.write_plots", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def data(class_features, slide_bag, tissue_dir, tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    write_cohort(root, "source", {"COAD": 24, "READ": 8}, class_features, slide_bag.recipe, 1)
    write_cohort(root, "target", {"STAD": 20, "AWAY": 10}, class_features, slide_bag.recipe, 2)
    shutil.copytree(tissue_dir, root / "tissue")
    return root


@pytest.fixture(scope="module")
def out(data):
    top = "title = '<b>Made up</b>'\nvalidation = ['nested', 'hospital']\n"
    text = (
        top + QUICK + "learning_rate = 3e-4\n" + ENCODER + COHORTS + SOURCE + RECIPROCAL + SCREENING
    )
    (data / "all.toml").write_text(text.replace("epochs = 2\n", "epochs = 4\n"))
    run = tira("study", data / "all.toml")
    assert run.exit_code == 0, run.output
    return data / "all-results"


@pytest.fixture
def copied(data, tmp_path):
    shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("*-results"))
    (tmp_path / "data" / "small.toml").write_text(SMALL)
    return tmp_path / "data"


def only(table, **wanted):
    ((_, row),) = table[(table[list(wanted)] == pd.Series(wanted)).all(axis=1)].iterrows()
    return row


def test_every_table_and_figure_is_made(out):
    made = {path.name.split("_")[1] + path.suffix for path in out.glob("table_*")}
    assert made == {f"{number}.csv" for number in (*range(1, 9), "s3", "s4")}
    assert len(list(out.glob("figure_*.png"))) == 3
    page = (out / "report.html").read_text()
    assert "Not made" not in page
    assert "&lt;b&gt;Made up" in page
    assert len(read_csv(out / "models.csv")) == 6 + 5 + 2
    shifts = read_csv(out / "table_4_transfers.csv").groupby("cohort")["shift"].first()
    assert shifts.to_dict() == {
        "AWAY": "Cross-site",
        "COAD": "Cross-cancer",
        "STAD": "Cross-cancer",
    }


def test_each_method_learns_the_planted_signal(out):
    table = read_csv(out / "table_2_msi_auroc.csv").query("cohort == 'STAD'")
    assert len(table) == 6
    assert table["value"].min() > 0.85


def test_stage_1_predicts_the_descriptors_of_patients_that_it_never_saw(out, data):
    model = load_model(
        out / only(read_csv(out / "models.csv"), model="TIRA", source="CRC")["folder"]
    )
    bags = [read_bag(path) for path in (data / STAND_IN / "target").iterdir()]
    means = torch.tensor(np.stack([bag.features.mean(axis=0) for bag in bags]))
    described = [
        describe(model.tissue.classifier.probabilities(b.features), b.tiling.xy_px) for b in bags
    ]
    for name in ("lymphocyte_abundance", "til_density_k10"):
        predicted = predict_targets(model.adapters[0], means)[
            :, model.card.stage1_targets.index(name)
        ]
        assert pearsonr(predicted, [one.descriptors[name] for one in described])[0] > 0.7


def test_the_tables_hold_the_numbers_of_the_saved_scores(out, data):
    models = read_csv(out / "models.csv").query("source == 'CRC'").set_index("model")["folder"]
    scores = {m: read_csv(next((out / f).parent.glob("STAD-*.csv"))) for m, f in models.items()}
    truth = read_csv(data / "target.csv").query("cohort == 'STAD'")["msi"].to_numpy()
    auroc = {model: roc_auc_score(truth, table["msi"]) for model, table in scores.items()}
    here = {"cohort": "STAD", "task": "msi"}
    gap = only(read_csv(out / "table_4_transfers.csv"), model="TIRA minus ABMIL", **here)
    assert gap["value"] == pytest.approx(auroc["TIRA"] - auroc["ABMIL"], abs=1e-6)
    ablations, without = read_csv(out / "table_5_ablations.csv"), "TIRA without MMD"
    drop = only(ablations, model=without, task="msi", cohort="Cross-cancer drop from TIRA")
    assert drop["value"] == pytest.approx(auroc["TIRA"] - auroc[without], abs=1e-6)
    brier = only(read_csv(out / "table_8_calibration.csv"), model="TIRA", metric="brier", **here)
    assert brier["value"] == pytest.approx(np.mean((scores["TIRA"]["msi"] - truth) ** 2))
    called = scores["ILRA"]["msi"] >= load_model(out / models["ILRA"]).card.tasks["msi"].threshold
    balanced = only(read_csv(out / "table_s3_msi_balanced_accuracy.csv"), model="ILRA", **here)
    assert balanced["value"] == pytest.approx(np.mean(called == truth))
    enrichment = only(read_csv(out / "table_7_enrichment.csv"), model="TIRA", group="MSI-H")
    assert enrichment["value"] == pytest.approx(
        scores["TIRA"]["interface_enrichment"][truth == 1].mean()
    )
    measured = read_csv(next(out.glob("runs/*/descriptors-*.csv")))["lymphocyte_abundance"]
    screened = only(read_csv(out / "table_1_screening.csv"), descriptor="lymphocyte_abundance")
    assert screened["CD8A"] == pytest.approx(
        spearmanr(measured, read_csv(data / "source.csv")["CD8A"][:24])[0]
    )


def test_a_study_scores_as_predict_does(out, data, tmp_path):
    folder = out / only(read_csv(out / "models.csv"), model="TIRA", source="CRC")["folder"]
    options = ["--model", folder, "--out", tmp_path, "--min-tumor-mm2", 0]
    tira("predict", data / STAND_IN / "target" / "STAD00.h5", *options)
    studied = read_csv(next(folder.parent.glob("STAD-*.csv"))).iloc[0]
    assert read_csv(tmp_path / "scores.csv")["msi"][0] == pytest.approx(studied["msi"])
    enrichment = read_csv(tmp_path / "descriptors.csv")["interface_enrichment"][0]
    assert enrichment == pytest.approx(studied["interface_enrichment"])


@pytest.mark.parametrize("kind", ["nested", "hospital"])
def test_an_outer_fold_is_new_to_the_whole_pipeline(out, data, kind):
    (folder,) = out.glob(f"runs/*/CRC/tira-{kind}-*")
    scores = read_csv(folder / "out_of_fold.csv").set_index("patient")
    hospitals = read_csv(data / "source.csv").set_index("patient")["hospital"]
    assert sorted(scores.index) == sorted(hospitals.index)
    for fold, held_out in scores.groupby("fold"):
        training = load_model(folder / f"outer-{fold}").card.training
        assert set(training.patients) == set(scores.index) - set(held_out.index)
        assert training.stage1_samples == len(training.patients)
        shared = set(hospitals[list(training.patients)]) & set(hospitals[held_out.index])
        assert bool(shared) == (kind == "nested")


def test_other_targets_give_the_same_model(copied, class_features, slide_bag, tmp_path):
    run_study(copied / "small.toml", tmp_path / "first")
    shifted = {code: 3 * rows + 1 for code, rows in class_features.items()}
    write_cohort(copied, "target", {"STAD": 9, "AWAY": 14}, shifted, slide_bag.recipe, 3)
    run_study(copied / "small.toml", tmp_path / "second")
    first, second = (
        {file.name: file.read_bytes() for file in (tmp_path / name).glob("runs/*/*/*/tira/*")}
        for name in ("first", "second")
    )
    assert "adapter_1.safetensors" in first
    assert first == second
    metrics = [(tmp_path / name / "metrics.csv").read_text() for name in ("first", "second")]
    assert metrics[0] != metrics[1]


def test_only_what_changed_is_done_again(copied, tmp_path, monkeypatch):
    calls = []
    for name in ("train", "score_cases"):
        real = getattr(runs, name)
        monkeypatch.setattr(
            runs, name, lambda *a, f=real, **k: calls.append(f.__name__) or f(*a, **k)
        )

    def work():
        calls.clear()
        run_study(copied / "small.toml", tmp_path)
        return list(calls)

    assert work() == ["train", "score_cases", "score_cases"]
    # As in the folder of a release that did not yet record its files.
    shutil.rmtree(tmp_path / ".tira")
    assert work() == []
    assert "Not made. It needs" in (tmp_path / "report.html").read_text()
    (copied / STAND_IN / "target" / "STAD03.h5").unlink()
    assert work() == ["score_cases"]
    source = copied / "source.csv"
    source.write_text(source.read_text().replace("COAD00,COAD,0", "COAD00,COAD,1"))
    assert work() == ["train", "score_cases", "score_cases"]


def test_a_finished_run_keeps_its_name_in_every_release(tmp_path):
    (path := tmp_path / "a.h5").write_bytes(b"abc")
    os.utime(path, ns=(0, 10**18))
    cohort = Cohort((Case(Patient("a", {"msi": True}, "COAD"), (path,)),))
    assert runs.run_id(TrainSettings(tasks=cohort.tasks), cohort, "data") == "b4b8f289"


def test_a_study_of_another_task_from_dry_run_to_report(copied, tmp_path):
    for name, column in (("source.csv", "v600e"), ("target.csv", "mutation")):
        table = read_csv(copied / name).drop(columns="tmb").rename(columns={"msi": column})
        table[column] = table[column].map({1: "mutant", 0: "wild type"})
        table.to_csv(copied / name, index=False)
    text = SMALL.replace("'target.csv'", "'target.csv'\ncolumns.BRAF = 'mutation'")
    (study := copied / "small.toml").write_text("tasks = ['BRAF=v600e']\n" + text)
    folders = (tmp_path, Path(os.environ["TIRA_CACHE_DIR"]))
    before = {path for folder in folders for path in folder.rglob("*")}
    done = tira("study", study, "--dry-run")
    assert f"{STAND_IN}, CRC, tira: train, about " in done.output
    assert {path for folder in folders for path in folder.rglob("*")} == before

    page = run_study(study, out := tmp_path / "out").read_text()
    assert set(read_csv(out / "metrics.csv")["task"]) == {"BRAF"}
    assert only(read_csv(out / "table_2_BRAF_auroc.csv"), cohort="STAD")["positives"] == 10
    assert "Table 2. BRAF AUROC" in page
    assert "MSI" not in re.sub('src="data:[^"]*"', "", page)
    assert check_study(study, out).runs["work"].tolist() == ["none"]
    (last := copied / STAND_IN / "target" / "STAD19.h5").write_bytes(last.read_bytes()[:2000])
    with pytest.raises(TiraError, match=r"STAD19\.h5"):
        check_study(study, out)


def test_the_papers_protocol_is_labelled_wherever_its_figures_appear(copied, out, tmp_path):
    (copied / "small.toml").write_text(SMALL.replace("folds = 2", "folds = 2\nprotocol = 'paper'"))
    run_study(copied / "small.toml", tmp_path / "out")
    for folder, is_paper in ((tmp_path / "out", True), (out, False)):
        here = {"model": "TIRA", "source": "CRC"}
        row = only(read_csv(folder / "table_2_msi_auroc.csv"), cohort="CRC", **here)
        card = load_model(folder / only(read_csv(folder / "models.csv"), **here)["folder"]).card
        assert (row["validation"] == "paper", card.stage1_by_fold) == (is_paper, not is_paper)
        thresholded = read_csv(folder / "table_s3_msi_balanced_accuracy.csv")
        assert ("CRC" in set(thresholded["cohort"])) == is_paper
        for text in (row["shift"], card.performance("msi"), (folder / "report.html").read_text()):
            assert ("optimistic" in text) == is_paper


@pytest.mark.parametrize("name", ["patients.csv", "metrics.csv", "report.html"])
def test_a_file_of_the_users_is_not_replaced(copied, name):
    (copied / name).write_text("patient,msi\nmine,1\n")
    with pytest.raises(TiraError, match=name):
        run_study(copied / "small.toml", copied)
    assert (copied / name).read_text() == "patient,msi\nmine,1\n"
    assert not (copied / "runs").exists()


def test_a_sources_slide_under_another_name_in_a_target_is_refused(copied, tmp_path):
    features = copied / STAND_IN
    shutil.copy(features / "source" / "COAD03.h5", features / "target" / "STAD05.h5")
    with pytest.raises(TiraError, match=r"COAD03\.h5 and STAD05\.h5 hold the same"):
        run_study(copied / "small.toml", tmp_path / "out")


def test_a_label_column_is_no_target_of_a_study(copied):
    table = read_csv(copied / "source.csv").rename(columns={"msi": "outcome"})
    table.to_csv(copied / "source.csv", index=False)
    text = SMALL.replace("labels = 'source.csv'", "labels = 'source.csv'\nmsi_column = 'outcome'")
    (copied / "small.toml").write_text(text + "descriptors = 'source.csv'\n")
    transfer = Inputs(read_plan(copied / "small.toml"), print).transfer(STAND_IN, "CRC")
    assert list(transfer.data.descriptors) == ["CD8A"]


def test_shuffled_labels_give_chance(copied, class_features, slide_bag, tmp_path):
    write_cohort(copied, "target", {"STAD": 200, "AWAY": 4}, class_features, slide_bag.recipe, 3)
    for name in ("source.csv", "target.csv"):
        table = read_csv(copied / name)
        table.assign(msi=np.random.default_rng(0).permutation(table["msi"])).to_csv(copied / name)
    run_study(copied / "small.toml", tmp_path)
    row = only(read_csv(tmp_path / "table_2_msi_auroc.csv"), cohort="STAD")
    assert row["low"] < 0.5 < row["high"]
    assert row["value"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("targets = ['STAD'", "targets = ['COAD'", "COAD is both a source and a target"),
        ("targets = ['STAD'", "targets = ['UCEC'", "no cohort 'UCEC'. Choose from COAD"),
        (
            "target'\nlabels = 'target.csv'\nonly = 'STAD'",
            "source'\nlabels = 'source.csv'",
            "also in the source",
        ),
        ("only = 'READ'", "only = 'rectum'", "They are in: COAD, READ"),
        ("folds = 2", "fold = 2", "no training setting 'fold'"),
        ("folds = 2", "folds = 'two'", "folds: Input should be a valid integer"),
        ("tissue = 'tissue'", "", "needs a tissue classifier"),
        ("tissue = 'tissue'", "tile_um = 128", "records that its tile_um is 112"),
        ("reference =", "referense =", "sources: CRC: referense: Extra inputs"),
        ("[training]", "[training", "is not TOML"),
        ("ablations = []", "tasks = ['BRAF']", 'no column .BRAF.*Give the cohort columns.BRAF = "'),
        ("ablations = []", "tasks = ['msi', 'BRAF']", "No patient of the source CRC has a label"),
        ("only = 'READ'", "columns.BRAF = 'msi'", "no task 'BRAF'. Choose from msi, tmb"),
    ],
)
@pytest.mark.parametrize("start", [run_study, check_study])
def test_a_faulty_study_is_refused_before_anything_is_trained(
    data, tmp_path, start, old, new, cause
):
    (data / "faulty.toml").write_text(SMALL.replace(old, new))
    with pytest.raises(TiraError, match=cause):
        start(data / "faulty.toml", tmp_path)
    assert not any(tmp_path.iterdir())


def test_the_papers_study_file_has_the_papers_transfers():
    plan = read_plan(Path(__file__).parents[2] / "resources" / "studies" / "paper.toml")
    shifts = [plan.shift(name, target) for name, s in plan.sources.items() for target in s.targets]
    cancer, site, both = "Cross-cancer", "Cross-site", "Cross-cancer + site"
    assert shifts == [site, cancer, cancer, both, cancer, cancer, both, cancer, cancer, site]
    assert plan.cross_cancer_targets() == ["TCGA-STAD", "TCGA-UCEC"]
    assert plan.settings(plan.source, "random-reference").reference == "random:TCGA-READ"
