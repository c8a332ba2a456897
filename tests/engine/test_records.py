"""A model folder names no patient, and the guard against testing on them lives beside it."""

import json
import shutil
from dataclasses import replace

import pytest
from helpers import read_csv, tira, train, unpacked

from tira_engine import TiraError, TrainSettings, load_model, read_bag, score_bag
from tira_engine.cohorts.cases import Cohort
from tira_engine.cohorts.trained_on import training_note
from tira_engine.models.card import STARTER_DIR, read_model_card
from tira_engine.models.folder import copy_model
from tira_engine.models.records import records_file

QUICK = TrainSettings(method="abmil", epochs=1, folds=2)


def renamed(data, pattern):
    cases = [
        replace(case, patient=replace(case.patient, id=pattern.format(number)))
        for number, case in enumerate(data.cohort.cases[:9])
    ]
    return replace(data, cohort=Cohort(tuple(cases)))


def content(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def guard(folder, name):
    note = training_note(read_model_card(folder).training, name)
    return note and note.code


@pytest.fixture
def private(training_data, tmp_path):
    train(renamed(training_data, "MRN70000{}"), tmp_path / "m", QUICK)
    return tmp_path / "m"


def test_a_model_and_its_copy_name_no_patient_and_no_folder(private, cohort_dir, tmp_path):
    copy_model(private, read_model_card(private), tmp_path / "site" / "copy")
    for folder in (private, tmp_path / "site" / "copy"):
        for secret in ("MRN70000", '"P01"', tmp_path.name, cohort_dir.name):
            assert secret.encode() not in content(folder)
        assert read_csv(records_file(folder))["patient"][8] == "MRN700008"
        assert (guard(folder, "mrn700003_a"), guard(folder, "MRN1")) == ("trained_on", None)


def test_a_training_slide_is_known_by_its_name_without_giving_its_patient_away(private, cohort_dir):
    result = score_bag(read_bag(cohort_dir / "P01.h5"), load_model(private), 0)
    assert result.trained_on
    assert "MRN" not in repr([(note, note.values) for note in result.notes])


def test_the_guard_says_when_it_could_not_check(private, model_dir, cohort_dir, tmp_path):
    shared = shutil.copytree(private, tmp_path / "elsewhere" / "m")
    result = score_bag(read_bag(cohort_dir / "P20.h5"), load_model(shared), 0)
    assert "training_patients_unknown" in [note.code for note in result.notes]
    shutil.copytree(records_file(model_dir).parent, records_file(shared).parent)
    assert guard(shared, "P20") == "training_patients_unknown", "another model's records"
    assert guard(private.rename(tmp_path / "renamed"), "MRN700003") == "trained_on"


def test_public_barcodes_guard_without_records(training_data, tmp_path):
    train(renamed(training_data, "TCGA-AA-000{}"), tmp_path / "m", QUICK)
    shutil.rmtree(tmp_path / "m.records")
    assert guard(tmp_path / "m", "TCGA-AA-0003-01Z-00-DX1") == "trained_on"
    assert guard(tmp_path / "m", "other") is None
    assert guard(STARTER_DIR, read_model_card().training.patients[0]) == "trained_on"
    assert guard(STARTER_DIR, "other") is None


def test_training_keeps_earlier_records_and_the_users_own_file(private, training_data, tmp_path):
    earlier = private.rename(tmp_path / "earlier")
    train(renamed(training_data, "NEW{}"), private, replace(QUICK, seed=1))
    assert [guard(earlier, name) for name in ("MRN700003", "NEW3")] == ["trained_on", None]
    assert [guard(private, name) for name in ("MRN700003", "NEW3")] == [None, "trained_on"]
    (own := records_file(tmp_path / "next")).parent.mkdir()
    own.write_text("patient,note\n1,mine\n")
    with pytest.raises(TiraError, match="in the way"):
        train(training_data, tmp_path / "next", QUICK)
    assert own.read_text() == "patient,note\n1,mine\n"


@pytest.mark.parametrize("has_table", [True, False])
@pytest.mark.parametrize("version", [1, 3])
def test_cleaning_an_old_folder_keeps_its_identity_and_its_guard(tmp_path, version, has_table):
    folder = unpacked(f"format-{version}", tmp_path) / "model"
    before, scores = read_model_card(folder), read_csv(folder / "out_of_fold.csv")
    patient = before.training.patients[-1]
    if not has_table:
        (folder / "out_of_fold.csv").unlink()
    assert guard(folder, patient) == "trained_on"
    assert "now in" in tira("clean", folder).output
    after = load_model(folder).card
    assert f'"{patient}"' not in (folder / "model.json").read_text()
    assert not (folder / "out_of_fold.csv").exists()
    assert after == before
    if has_table:
        assert read_csv(records_file(folder))[list(scores)].equals(scores)
    assert "nothing to move" in tira("clean", folder).output


@pytest.mark.parametrize(
    ("settings", "reference", "word"),
    [
        ({"patience": 15}, None, "optimistic"),
        ({"patience": 0}, "READ", "optimistic"),
        ({"patience": 0, "method": "tira", "targets": ["CD8A"]}, None, "optimistic"),
        ({"patience": 0, "method": "tira", "targets": ["tls_count"]}, None, "cross-validated"),
    ],
)
def test_an_old_card_says_if_its_held_out_folds_guided_training(
    settings, reference, word, tmp_path
):
    card = json.loads((STARTER_DIR / "model.json").read_text()) | {"format_version": 3}
    card["training"] |= {"settings": settings, "reference": reference}
    (tmp_path / "model.json").write_text(json.dumps(card))
    assert word in read_model_card(tmp_path).performance("msi")
