import json
import re

import pandas as pd
import pytest
from helpers import read_csv, tira

from tira_engine import LabelOptions, StatedRecipe, TiraError, read_bag, read_labels
from tira_engine.evaluation.screening import select


def counts(labels, task):
    found = [patient.label(task) for patient in labels.patients.values()]
    return found.count(True), found.count(False)


def test_cbioportals_two_formats_are_read_as_they_are(real_data):
    download = real_data / "tables" / "coadread_tcga_pan_can_atlas_2018_clinical_data.tsv"
    with pytest.raises(TiraError, match="MSI MANTIS Score, MSIsensor Score, Subtype"):
        read_labels(download)
    labels = read_labels(download, LabelOptions(msi_column="Subtype"))
    assert counts(labels, "msi") == (63, 386)
    assert {patient.cohort for patient in labels.patients.values()} == {"COAD", "READ"}
    options = LabelOptions(msi_column="MSI_SENSOR_SCORE", msi_cutoff=10)
    raw = read_labels(real_data / "tables" / "data_clinical_sample.txt", options)
    assert len(raw.patients) == 494
    assert sum(counts(raw, "tmb")) > 480


def test_a_workbook_is_joined_to_its_slide_table(real_data):
    options = LabelOptions(slide_table=real_data / "tables" / "TCGA-CRC-DX_SLIDE.csv")
    labels = read_labels(real_data / "tables" / "TCGA-CRC-DX_CLINI.xlsx", options)
    assert counts(labels, "msi") == (65, 389)
    assert labels.slides["tcga-3l-aa1b-01a-01-ts1"] == "tcga-3l-aa1b"


def test_a_third_partys_auroc_is_reproduced(real_data, tmp_path):
    table = tmp_path / "test.csv"
    read_csv(real_data / "tables" / "surgen_predictions.csv").query("split == 'test'").to_csv(table)
    assert tira("evaluate", table, "--labels", table, "--out", tmp_path).exit_code == 0
    theirs = json.loads((real_data / "tables" / "surgen_metrics.json").read_text())["test"]["auroc"]
    assert read_csv(tmp_path / "metrics.csv").loc[0, "value"] == pytest.approx(theirs)


def test_a_third_partys_case_level_auroc_is_reproduced(real_data, tmp_path):
    slides = read_csv(real_data / "tables" / "surgen_predictions.csv").query("split == 'test'")
    slides.assign(patient=slides["slide_id"].str[:-3]).to_csv(table := tmp_path / "test.csv")
    assert tira("evaluate", table, "--labels", table, "--out", tmp_path).exit_code == 0
    theirs = json.loads((real_data / "tables" / "surgen_metrics.json").read_text())
    ours = read_csv(tmp_path / "metrics.csv").loc[0, "value"]
    assert ours == pytest.approx(theirs["test_case_level"]["mean"]["auroc"])


def test_the_screening_rule_keeps_what_the_papers_tables_keep(real_data):
    paper = (real_data.parent / "reference" / "paper.txt").read_text(encoding="utf-8")
    rows = re.findall(r"^[^\t\n]+((?:\t-?0\.\d{3}){5})\t\S+\t\$\\(checkmark|times)", paper, re.M)
    kept = select(pd.DataFrame([numbers.split() for numbers, _ in rows], dtype=float))["selected"]
    assert kept.to_numpy().reshape(3, 18).sum(axis=1).tolist() == [12, 12, 11]
    assert kept.tolist() == [mark == "checkmark" for _, mark in rows]


def test_real_files_of_other_tools_are_read_or_refused_by_cause(real_data):
    folder = real_data / "feature-files"
    bag = read_bag(folder / "TCGA-AD-6964-01Z-00-DX1.h5", StatedRecipe("other", 256))
    assert (bag.features.shape, bag.tiling.tile_px) == ((777, 512), 512)
    with pytest.raises(TiraError, match="tile positions but no features"):
        read_bag(folder / "clam-patches-TCGA-2V-A95S.h5")
