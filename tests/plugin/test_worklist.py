"""The worklist without a window."""

import os
import shutil
from dataclasses import replace
from hashlib import sha256

import numpy as np
from helpers import read_csv, write_dicom, write_tiff

from tira_engine import EmbedOptions, Note, Prediction, Status, predict
from tira_engine.models.card import RuleOut
from tira_engine.prediction.result import ModelInfo
from tira_engine.viewing.old_worklist import todays_fingerprint
from tira_engine.viewing.slide_changes import has_changed, slide_fingerprint
from tira_engine.viewing.worklist import Worklist


def test_a_dicom_file_changes_with_its_siblings_but_not_with_another_slide(tmp_path):
    pixels = np.zeros((224, 224, 3), np.uint8)
    first, other = (write_dicom(tmp_path / name, pixels) for name in ("a1.dcm", "b.dcm"))
    sibling = shutil.copy(first, tmp_path / "a2.dcm")
    before = slide_fingerprint(first)
    write_dicom(other, pixels + 1)
    assert not has_changed(first, before)
    sibling.write_bytes(sibling.read_bytes() + bytes(2))
    assert has_changed(first, before)


def test_the_fullest_result_is_kept_and_exported_under_the_users_name(scene, model, tmp_path):
    path = write_tiff(tmp_path / "Jane Doe.tif", scene[1000:2200, 1400:2600])
    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "deep" / "case 1.tif").symlink_to(path)
    worklist = Worklist()
    worklist.add_folder(tmp_path / "in")
    (entry,) = worklist.entries(model.card)
    for tiles, mpp in ((16, None), (8, None), (20, 0.5)):
        result = predict(path, model, EmbedOptions(max_tiles=tiles))
        worklist.record(replace(entry, mpp=mpp), model.card, result, slide_fingerprint(path))
    worklist.export(model.card, tmp_path / "out")
    (row,) = read_csv(tmp_path / "out" / "scores.csv").itertuples()
    assert (row.slide, row.source, row.tiles) == ("case 1", "case 1.tif", 16)


def test_a_slide_in_a_folder_changes_with_any_of_its_files(tmp_path):
    (folder := tmp_path / "a").mkdir()
    for path, part in ((folder, "1.dcm"), (tmp_path / "a.mrxs", "Data0001.dat")):
        (folder / part).write_text("pixels")
        path.touch()
        before = slide_fingerprint(path)
        of_path, of_part = (
            f"{s.st_size} {s.st_mtime_ns}" for s in map(os.stat, (path, folder / part))
        )
        assert not has_changed(path, before)
        assert todays_fingerprint(path, f"{of_path} {of_part}") == before, "as 0.4.0 stored it"
        (folder / part).write_text("other pixels")
        assert has_changed(path, before)
        assert has_changed(path, todays_fingerprint(path, f"{of_path} {of_part}"))
        assert not has_changed(path, todays_fingerprint(path, of_path)), "as 0.2.0 stored it"
        (folder / part).unlink()


def test_a_slides_fingerprint_keeps_the_form_that_worklists_have_stored(tmp_path):
    (path := tmp_path / "a.svs").write_text("pixels")
    os.utime(path, ns=(10**18, 10**18))
    state = f"6 {10**18}"
    assert slide_fingerprint(path) == f"{state} and {sha256(state.encode()).hexdigest()[:20]}"


def test_notes_that_earlier_versions_stored_lose_their_flags(slide, model):
    worklist, card = Worklist(), model.card
    old = Note("blurred", "Its pixels are much smaller than stated (see --mpp).")
    result = Prediction("drawn", Status.NOT_ASSESSABLE, ModelInfo.of(card), notes=(old,))
    worklist.record(worklist.entry(slide, card), card, result, slide_fingerprint(slide))
    assert worklist.entry(slide, card).scores["notes"] == "Its pixels are much smaller than stated."


def test_the_same_weights_under_another_task_or_threshold_get_results_of_their_own(slide, model):
    worklist, card = Worklist(), model.card
    result = Prediction("drawn", Status.OK, ModelInfo.of(card))
    worklist.record(worklist.entry(slide, card), card, result, slide_fingerprint(slide))
    msi, tmb = card.tasks.values()
    calibrated = tmb.model_copy(update={"rule_out": RuleOut.model_construct(threshold=0.1)})
    for changes in (
        {"tasks": {"BRAF": msi, "POLE": tmb}, "outputs": ("BRAF", "POLE")},
        {"tasks": {"msi": msi, "tmb": calibrated}},
    ):
        assert worklist.entry(slide, card.model_copy(update=changes)).scores is None
    assert worklist.entry(slide, card.model_copy(update={"name": "renamed"})).is_finished
