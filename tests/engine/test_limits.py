"""Small files that claim to be huge are refused before their claim is acted on."""

import json
import shutil
import tracemalloc
import zipfile

import h5py
import numpy as np
import openpyxl
import psutil
import pytest
import tifffile
import torch
from helpers import bag_of

from tira_engine import (
    EmbedOptions,
    StatedRecipe,
    TiraError,
    load_model,
    predict,
    read_bag,
    read_labels,
    read_region,
    write_bag,
)
from tira_engine.encoders.recipe import Recipe
from tira_engine.prediction.result_file import read_result
from tira_engine.storage import hdf5_trial
from tira_engine.tables import rows as table_rows


def empty_slide(path, side_px):
    tiles = (b"" for _ in range((side_px // 16384 + 1) ** 2))
    shape = {"shape": (side_px, side_px, 3), "dtype": "u1", "tile": (16384, 16384)}
    tifffile.imwrite(path := path.with_suffix(".tif"), tiles, compression="zlib", **shape)
    return path


def dataset(path, rows, written=0, **options):
    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        features = file.create_dataset("features", (rows, 512), "f4", chunks=(8, 512), **options)
        features[:written] = 1
    return path


def linked(path):
    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        file["features"] = h5py.ExternalLink(dataset(path.with_stem("other"), 8, 8), "features")
    return path


def stretched(path):
    torch.save(torch.ones(1, 1).expand(3_000_000, 512), path := path.with_suffix(".pt"))
    return path


def text(path, content):
    path.write_text(content)
    return path


def packed(path):
    with (
        zipfile.ZipFile(path := path.with_suffix(".xlsx"), "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("xl/sharedStrings.xml", "w") as member,
    ):
        for _ in range(257):
            member.write(bytes(2**20))
    return path


def bag(path):
    return read_bag(path, StatedRecipe("any", 112))


@pytest.mark.parametrize(
    ("write", "read", "cause"),
    [
        (lambda p: empty_slide(p, 1_100_000), predict, "1,000,000 pixels a side"),
        (
            lambda p: empty_slide(p, 900_000),
            lambda p: predict(p, options=EmbedOptions(mpp=0.5)),
            "over 4,000,000 tiles",
        ),
        (lambda p: dataset(p, 50_000_000), bag, "over the limit"),
        (lambda p: dataset(p, 3_000_000), bag, "not all written"),
        (lambda p: dataset(p, 64, written=32), bag, "not all written"),
        (linked, bag, "in another file"),
        (stretched, bag, "more numbers than it holds"),
        (packed, read_labels, "unpacks to over"),
        (lambda p: text(p, "patient,msi" + "," * 10**7), read_labels, "100,000 columns"),
        (
            lambda p: text(p, "patient,msi,a,b,c,d,e,f,g,h\n" + "p,1,,,,,,,,\n" * 2_100_000),
            read_labels,
            "20,000,000 cells",
        ),
        (
            lambda p: text(p, '{"type": "GeometryCollection", "geometries": [' * 40 + "]}" * 40),
            read_region,
            "nested more than 32",
        ),
        (lambda p: text(p, "[" * 40 + "]" * 40), read_region, "nested more than 32"),
        (lambda p: text(p, "[" * 10**6), read_region, "not GeoJSON"),
    ],
)
def test_input_past_a_limit_is_refused_in_little_memory(tmp_path, write, read, cause):
    path = write(tmp_path / "input")
    tracemalloc.start()
    try:
        with pytest.raises(TiraError, match=cause):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 300 * 2**20
    finally:
        tracemalloc.stop()


def test_whole_compressed_features_are_read(tmp_path):
    assert np.all(bag(dataset(tmp_path / "a", 61, 61, compression="gzip")).features == 1)


def test_short_rows_under_a_wide_header_count_in_full(tmp_path, monkeypatch):
    monkeypatch.setattr(table_rows, "MAX_TABLE_CELLS", 10_000)
    header = ",".join(["patient", "msi", *(f"c{number}" for number in range(200))])
    with pytest.raises(TiraError, match="limit of 10,000 cells"):
        read_labels(text(tmp_path / "a.csv", header + "\na,1" * 60))


def test_a_formatted_cell_in_a_workbooks_far_corner_costs_nothing(tmp_path):
    book = openpyxl.Workbook()
    for row in (["patient", "msi", "tmb"], ["007", True, 12.5], [8, 0, None]):
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    patients = read_labels(tmp_path / "a.xlsx").patients.values()
    assert [(p.id, p.label("msi"), p.label("tmb")) for p in patients] == [
        ("007", True, True),
        ("8", False, None),
    ]


def test_a_model_card_cannot_ask_for_a_huge_network(model_dir, tmp_path):
    path = shutil.copytree(model_dir, tmp_path / "m") / "model.json"
    card = json.loads(path.read_text())
    card["recipe"]["width"] = 10**9
    path.write_text(json.dumps(card))
    with pytest.raises(TiraError, match=r"model\.json is damaged"):
        load_model(path.parent)


@pytest.mark.parametrize(("suffix", "read"), [(".zip", read_region), (".xlsx", read_labels)])
def test_a_zip_of_an_unknown_compression_is_refused_by_name(tmp_path, suffix, read):
    with zipfile.ZipFile(path := tmp_path / f"a{suffix}", "w") as archive:
        archive.writestr("[Content_Types].xml", "{}")
        archive.infolist()[0].compress_type = 99
    with pytest.raises(TiraError, match=f"a{suffix}.*not supported"):
        read(path)


def with_text_attributes(path, name, owner="/", **options):
    """A file whose text lies in the heap of variable-length data, which has no checksum."""
    with h5py.File(path, "w", **options) as file:
        file["features"] = np.ones((4, 8), np.float32)
        file[owner].attrs[name] = "any"
    return path


def without_heap(path):
    content = bytearray(path.read_bytes())
    start = content.index(b"GCOL") + 16
    content[start : start + 64] = bytes(64)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("name", "owner", "version", "read"),
    [
        ("encoder", "features", None, bag),
        ("tira", "/", None, bag),
        ("tira", "/", "v108", read_result),
    ],
)
def test_a_file_that_would_hang_hdf5_is_refused_and_the_next_is_read(
    name, owner, version, read, tmp_path, monkeypatch
):
    monkeypatch.setattr(hdf5_trial, "_CPU_LIMIT_S", 0.2)
    path = without_heap(with_text_attributes(tmp_path / "a.h5", name, owner, libver=version))
    with pytest.raises(TiraError, match=r"a\.h5 is damaged .*structure cannot be followed"):
        read(path)
    assert bag(with_text_attributes(path, "encoder", "features")).tiling.count == 4


def test_ctrl_c_ends_the_trial_of_a_file(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    path = without_heap(with_text_attributes(tmp_path / "a.h5", "encoder", "features"))
    monkeypatch.setattr(hdf5_trial, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        bag(path)
    assert not [c for c in psutil.Process().children() if hdf5_trial.__file__ in c.cmdline()]


@pytest.mark.parametrize(
    ("at", "value"), [(0, 1), (8, 96), (24, 256)], ids=["size", "place", "key"]
)
def test_a_broken_index_in_our_own_file_is_refused(at, value, tmp_path):
    write_bag(bag_of(np.ones((96, 8)), Recipe("any", "1", "class", 8)), path := tmp_path / "a.h5")
    content = bytearray(path.read_bytes())
    start = content.rindex(b"TREE") + 24 + at
    content[start : start + 4] = value.to_bytes(4, "little")
    path.write_bytes(content)
    with pytest.raises(TiraError, match="index of its 'features' is broken"):
        read_bag(path)
