"""Every slide under a folder becomes an input, once, and is never taken for a tile."""

import shutil
import zipfile

import numpy as np
import pytest
from helpers import read_csv, tira, write_dicom, write_tiff
from PIL import Image

from tira_engine import TiraError, predict
from tira_engine.bags.inputs import beside_slides, find_inputs


@pytest.fixture
def root(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def found(root, **options):
    return {i.name: i.path.relative_to(root).as_posix() for i in find_inputs([root], **options)}


def test_subfolders_links_and_capitals_are_searched_and_loops_are_not(root, tmp_path):
    touch(root, "A.SVS", "._A.SVS", "x/y/b.Ndpi", "x/logs/b.svs.parcel", "m.mrxs", "m/Data0.dat")
    touch(tmp_path, "elsewhere/c.svs", "not named.svs")
    links = {"x/loop": "..", "up": "..", "again": "x", "linked": "../elsewhere", "d.svs": "A.SVS"}
    for name, target in (links | {"self.svs": "self.svs", "unplugged": "../gone"}).items():
        (root / name).symlink_to(target)
    passed_over = []
    names = found(root, on_passed_over=passed_over.extend)
    assert sorted(names) == ["A", "b", "c", "d", "m", "self", "unplugged"]
    assert [path.name for path in passed_over] == ["b.svs.parcel"]


def test_a_dicom_series_is_one_input_however_deep_it_lies(root):
    (folder := root / "2024" / "case 1").mkdir(parents=True)
    shutil.copy(write_dicom(folder / "1.DCM", np.zeros((224, 224, 3), np.uint8)), folder / "2.dcm")
    assert found(root) == {"case 1": "2024/case 1"}


def test_a_slide_keeps_its_name_before_its_picture_and_only_clams_twin_is_dropped(root):
    touch(root, "1.jpg", "1.svs", "1_label.jpg", "h5_files/2.h5", "pt_files/2.pt", "other/2.pt")
    assert found(root) == {
        "1": "1.svs",
        "1 (2)": "1.jpg",
        "2": "h5_files/2.h5",
        "2 (2)": "other/2.pt",
    }


def test_features_are_not_laid_on_a_namesake_of_their_slide(root):
    touch(root, "f/1.h5", "s/a/1.svs", "s/b/1.svs")
    with pytest.raises(TiraError, match="could be the slide of"):
        beside_slides(find_inputs([root / "f"]), [root / "s"])


def test_what_cannot_be_scored_gets_a_row_and_our_own_output_none(root, scene, model_dir):
    touch(root, "a/one.isyntax", "b/two.svs.partial", "notes.txt")
    write_tiff(root / "slide.tif", scene[1000:2200, 1400:2600])
    (root / "four").mkdir()
    for number in range(3):
        Image.fromarray(scene[:224, :224]).save(root / "four" / f"{number}.png")
    with zipfile.ZipFile(root / "three.zip", "w") as archive:
        archive.writestr("inner/3.svs", "")
    for _ in range(2):
        done = tira("predict", root, "--model", model_dir, "--out", root / "out")
    scores = read_csv(root / "out" / "scores.csv").set_index("slide")
    assert scores["reason"].fillna("").to_dict() == {
        "slide": "",
        "one": "unsupported",
        "two": "unreadable",
        "three": "unsupported",
        "four": "tile_images",
    }
    assert "1 .txt" in done.output


def test_slides_in_folders_of_their_own_are_never_taken_for_tiles(root, scene, model, model_dir):
    (folder := root / "0a1b-uuid").mkdir()
    whole = predict(write_tiff(folder / "TCGA-XX-0001.tif", scene[1000:2200, 1400:2600]), model)
    Image.fromarray(scene[:224, :224]).save(folder / "thumbnail.png")
    out = root.parent / "out"
    tira("predict", root, "--tile-folders", "--mpp", 0.5, "--model", model_dir, "--out", out)
    (row,) = read_csv(out / "scores.csv").itertuples()
    assert (row.slide, row.tiles) == ("TCGA-XX-0001", whole.tiling.count)
    with pytest.raises(TiraError, match="is a whole slide"):
        predict(folder, model)
