"""`result.h5`: a whole result, which the viewer can show again without the model."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tira_engine.bags.stored_tiling import read_tiling, tile_counts, write_with_tiling
from tira_engine.core.notes import Note
from tira_engine.prediction.result import ModelStamp, Piece, Prediction, Score, Status, TileMaps
from tira_engine.slides.region import restored_region, stored_region
from tira_engine.storage import container
from tira_engine.storage.places import coded, decoded

RESULT_FILE = "result.h5"
_KIND = container.Kind("result", 2)
_SINCE_FORMAT_2 = ("tumor_mm2", "is_outlined", "organ", "organ_assumed")
_SCORES, _MODEL = TypeAdapter(list[Score]), TypeAdapter(ModelStamp)
_PIECES = TypeAdapter(tuple[Piece, ...])


def write_result(prediction: Prediction, path: Path, stamp: str = "") -> None:
    header = {
        "name": prediction.name,
        "status": prediction.status,
        "model": asdict(prediction.model),
        "source": coded(prediction.source),
        "notes": prediction.notes,
        "note_kinds": [(note.code, note.values) for note in prediction.notes],
        "scores": [asdict(score) for score in prediction.scores.values()],
        "descriptors": dict(prediction.descriptors),
        "precision": prediction.precision,
        "trained_on": prediction.trained_on,
        "stamp": stamp,
        "pieces": [asdict(piece) for piece in prediction.pieces],
        "outline": stored_region(prediction.outline),
        **{name: getattr(prediction, name) for name in _SINCE_FORMAT_2},
    }
    write_with_tiling(path, _KIND, header, prediction.tiling, vars(prediction.maps))


def read_result(path: Path | str, *, with_tiles: bool = True) -> Prediction:
    """Without its tiles, a result is quick to read, and is enough for a row of the tables."""
    with container.opened(Path(path), _KIND) as file:
        header = container.read_header(file, _KIND)
        scores = _SCORES.validate_python(header["scores"])
        names = [field.name for field in fields(TileMaps)] if with_tiles else []
        maps = {name: container.read_array(file, name) for name in names}
        return Prediction(
            name=header["name"],
            status=Status(header["status"]),
            model=_MODEL.validate_python(header["model"]),
            source=decoded(header["source"]),
            notes=_notes(header),
            scores={score.task: score for score in scores},
            descriptors=header["descriptors"],
            tiling=read_tiling(file, header) if with_tiles else tile_counts(header),
            maps=TileMaps(**maps),
            precision=header["precision"],
            trained_on=header["trained_on"],
            pieces=_PIECES.validate_python(header.get("pieces", ())),
            outline=restored_region(header.get("outline")) if with_tiles else None,
            **{name: header[name] for name in _SINCE_FORMAT_2 if name in header},
        )


def _notes(header: dict[str, Any]) -> tuple[Note, ...]:
    """Format 1 kept the words of a note, but not its code."""
    texts = header["notes"]
    kinds = header.get("note_kinds") or [("unrecorded", {})] * len(texts)
    pairs = zip(texts, kinds, strict=True)
    return tuple(Note(code, text, **values) for text, (code, values) in pairs)
