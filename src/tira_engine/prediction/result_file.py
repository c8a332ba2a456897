"""`result.h5`: a whole result, which can be shown again without the model."""

from dataclasses import asdict, fields
from pathlib import Path

from pydantic import TypeAdapter

from tira_engine.bags.stored_tiling import read_tiling, tile_counts, write_with_tiling
from tira_engine.core.notes import Note
from tira_engine.prediction.old_results import upgraded
from tira_engine.prediction.result import ModelInfo, Piece, Prediction, Status, TileMaps
from tira_engine.prediction.score import Score
from tira_engine.slides.region import restored_region, stored_region
from tira_engine.storage import container
from tira_engine.storage.places import coded, decoded

RESULT_FILE = "result.h5"
_KIND = container.Kind("result", 3)
# The fields that JSON holds as they are.
_PLAIN = ("name", "precision", "trained_on", "tumor_mm2", "is_outlined", "organ", "organ_assumed")
_SCORES, _MODEL = TypeAdapter(list[Score]), TypeAdapter(ModelInfo)
_PIECES = TypeAdapter(tuple[Piece, ...])


def write_result(prediction: Prediction, path: Path | str, origin: str = "") -> None:
    """Write a result to one HDF5 file, for `read_result`.

    Args:
        prediction: The result.
        path: The file to write. One that is there is replaced.
        origin: What a run records of the input and the work, so that it can skip them next time.
    """
    header = {
        **{name: getattr(prediction, name) for name in _PLAIN},
        "status": prediction.status,
        "model": asdict(prediction.model),
        "source": coded(prediction.source),
        "notes": prediction.notes,
        "note_kinds": [(note.code, note.values) for note in prediction.notes],
        "scores": [asdict(score) for score in prediction.scores.values()],
        "descriptors": dict(prediction.descriptors),
        container.ORIGIN: origin,
        "pieces": [asdict(piece) for piece in prediction.pieces],
        "outline": stored_region(prediction.outline),
    }
    write_with_tiling(Path(path), _KIND, header, prediction.tiling, vars(prediction.maps))


def read_result(path: Path | str, *, with_tiles: bool = True) -> Prediction:
    """Read a `result.h5` that this or any earlier release wrote.

    Args:
        path: The file, or the slide's folder that holds it, as `write_outputs` returns.
        with_tiles: False leaves out the tiles' positions and maps, and the outline. That is
            quicker, and is enough for a row of `scores.csv`.

    Raises:
        TiraError: If the file is missing, damaged, not a result, or from a newer release.
    """
    path = Path(path)
    with container.opened(path / RESULT_FILE if path.is_dir() else path, _KIND) as file:
        header = container.read_header(file, _KIND)
        names = [field.name for field in fields(TileMaps)] if with_tiles else []
        maps = TileMaps(**{name: container.read_array(file, name) for name in names})
        tiling = read_tiling(file, header) if with_tiles else tile_counts(header)
        header = upgraded(header, tiling, maps)
        notes = zip(header["notes"], header["note_kinds"], strict=True)
        return Prediction(
            **{name: header[name] for name in _PLAIN},
            status=Status(header["status"]),
            model=_MODEL.validate_python(header["model"]),
            source=decoded(header["source"]),
            notes=tuple(Note(code, text, **values) for text, (code, values) in notes),
            scores={score.task: score for score in _SCORES.validate_python(header["scores"])},
            descriptors=header["descriptors"],
            tiling=tiling,
            maps=maps,
            pieces=_PIECES.validate_python(header["pieces"]),
            outline=restored_region(header["outline"]) if with_tiles else None,
        )
