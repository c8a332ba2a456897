"""The worklist without a window."""

import shutil
from dataclasses import replace

import numpy as np
from helpers import read_csv, write_dicom, write_tiff

from tira_engine import EmbedOptions, predict
from tira_engine.viewing.stamps import file_stamp, has_changed
from tira_engine.viewing.worklist import Worklist


def test_a_dicom_file_changes_with_its_siblings_but_not_with_another_slide(tmp_path):
    pixels = np.zeros((224, 224, 3), np.uint8)
    first, other = (write_dicom(tmp_path / name, pixels) for name in ("a1.dcm", "b.dcm"))
    sibling = shutil.copy(first, tmp_path / "a2.dcm")
    stamp = file_stamp(first)
    write_dicom(other, pixels + 1)
    assert not has_changed(first, stamp)
    sibling.write_bytes(sibling.read_bytes() + bytes(2))
    assert has_changed(first, stamp)


def test_the_fullest_result_is_kept_and_exported_under_the_users_name(scene, model, tmp_path):
    path = write_tiff(tmp_path / "Jane Doe.tif", scene[1000:2200, 1400:2600])
    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "deep" / "case 1.tif").symlink_to(path)
    worklist = Worklist()
    worklist.add_folder(tmp_path / "in")
    (entry,) = worklist.entries(model.card)
    for tiles, mpp in ((16, None), (8, None), (20, 0.5)):
        result = predict(path, model, EmbedOptions(max_tiles=tiles))
        worklist.record(replace(entry, mpp=mpp), model.card, result, file_stamp(path))
    worklist.export(model.card, tmp_path / "out")
    (row,) = read_csv(tmp_path / "out" / "scores.csv").itertuples()
    assert (row.slide, row.source, row.tiles) == ("case 1", "case 1.tif", 16)
