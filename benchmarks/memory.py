"""The peak memory of training on 500 patients of 8,000 x 2560. It needs 25 GB of free disk.

The patients' files are links to a few, which changes nothing in how they are read and held.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from harness import apart, seconds

_PATIENTS, _DISTINCT = 500, 4


def ours(folder: str) -> dict:
    import tira_engine as tira

    labels = tira.read_labels(table := Path(folder, "labels.csv"))
    data = tira.TrainingData(
        tira.gather_cohort([Path(folder)], labels),
        descriptors=tira.read_descriptors(table, labels),
        stated=tira.StatedRecipe("virchow2", 112),
    )
    settings = tira.TrainSettings(epochs=1, folds=2, stage1_epochs=2)
    return {"s": round(seconds(lambda: tira.train(data, Path(folder, "model"), settings)))}


def main(slides: Path, work: Path) -> None:
    import h5py

    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        paths = [Path(folder, f"P{number:03}.h5") for number in range(_PATIENTS)]
        for path in paths[:_DISTINCT]:
            with h5py.File(path, "w") as file:
                file["features"] = rng.standard_normal((8000, 2560), np.float32)
        for number, path in enumerate(paths[_DISTINCT:]):
            os.link(paths[number % _DISTINCT], path)
        rows = (f"{path.stem},{number % 2},{rng.normal()}" for number, path in enumerate(paths))
        Path(folder, "labels.csv").write_text("\n".join(["patient,msi,gene", *rows]))
        print(apart(ours, folder))
