"""Fingerprints name what users have stored, so none of the values pinned here may ever change."""

import os
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import PurePosixPath
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import STAND_IN, tira, write_tiff
from pydantic import create_model

from tira_engine import EmbedOptions, Input, StatedRecipe, TrainSettings
from tira_engine.encoders.registry import ENCODERS
from tira_engine.runs import origin
from tira_engine.storage.cache import content_digest
from tira_engine.storage.fingerprint import (
    Shaped,
    files_fingerprint,
    fingerprint,
    formerly,
    work_fingerprint,
)
from tira_engine.storage.places import place_code


def test_stored_fingerprints_keep_their_values(tmp_path):
    (file := tmp_path / "a.svs").write_bytes(b"pixels")
    os.utime(file, ns=(0, 10**18))
    assert content_digest([file], remember=False) == "4a4af040f06fbb79b01628f099db07c5"
    assert files_fingerprint([file])[:20] == "c0ef554dadc31b6fff54"
    assert place_code("/slides") == "place-f18b85a45b80d570be944116"
    assert (
        work_fingerprint(ENCODERS["dinov2-small-fields"].recipe)
        == "8a3799b05684c1b7932310a0b5b37462"
    )
    assert (
        work_fingerprint(EmbedOptions(stated=StatedRecipe("uni2", 128.0)))
        == "9555dd36faeadbe391a7864a047dde39"
    )
    assert work_fingerprint(TrainSettings()) == "5c9564b1e4850ccab5b5c8a6453fe0bc"


def test_a_new_field_counts_only_where_it_changes_what_is_done():
    def settings(*more):
        return make_dataclass("Settings", [("seed", int, 1), *more])

    before = fingerprint(settings()())
    today = settings(("tasks", tuple, field(default=("msi",), metadata=formerly(("msi",)))))
    later = settings(("tasks", tuple, field(default=("BRAF",), metadata=formerly(("msi",)))))
    assert before == fingerprint(today()) == fingerprint(Shaped("Settings", {"seed": 1}))
    assert before != fingerprint(today(tasks=("BRAF",))) == fingerprint(later())
    assert before != fingerprint(today(seed=2))


def test_a_card_may_gain_a_field():
    old = create_model("Card", threshold=(float, ...))
    new = create_model("Card", organs=(tuple, ()), threshold=(float, ...))
    assert fingerprint(old(threshold=0.5)) == fingerprint(new(threshold=0.5))
    assert fingerprint(old(threshold=0.5)) != fingerprint(new(threshold=0.5, organs=("gastric",)))
    assert fingerprint(old(threshold=0.5)) != fingerprint(old(threshold=0.6))


def test_no_part_of_a_value_is_passed_over():
    """NumPy's own text leaves out the middle of an array, and a short `repr` most of a record."""

    @dataclass(repr=False)
    class Short:
        values: object

    array = np.zeros(5000)
    changed = np.where(np.arange(5000) == 2500, 1e-12, array)
    values = [array, changed, array.reshape(50, -1), "a", ("a",), ["a"], {"a"}, {"a": 1}, {"a": 2}]
    values += [b"a", PurePosixPath("a"), None, np.float32(1), np.float32(2)]
    assert len({fingerprint(Short(value)) for value in values}) == len(values)
    assert fingerprint(Short(array)) == fingerprint(Short(array.copy()))
    with pytest.raises(TypeError, match="SimpleNamespace has no fingerprint"):
        fingerprint([SimpleNamespace()])


def test_an_upgrade_leaves_feature_files_as_they_are(scene, encoder, tmp_path, monkeypatch):
    """A study knows its feature files by size and date, and would otherwise be trained again."""
    slide = write_tiff(tmp_path / "a.tif", scene[1000:1700, 1400:2100])
    call = ("embed", slide, "--encoder", STAND_IN, "--precision", "exact", "--out", tmp_path / "f")
    assert tira(*call).exit_code == 0
    written, item = files_fingerprint([tmp_path / "f/a.h5"]), Input.at(slide)
    scoring = origin.scoring_work(item, EmbedOptions())
    assert scoring == origin.scoring_work(replace(item, patient="P"), EmbedOptions(use_cache=False))
    monkeypatch.setattr(origin, "version", lambda _: "9.0.0")
    assert "embedded before" in tira(*call).output
    assert files_fingerprint([tmp_path / "f/a.h5"]) == written
    assert origin.scoring_work(item, EmbedOptions()) != scoring
