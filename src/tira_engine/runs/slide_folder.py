"""One slide's subfolder of the output. Nothing in it is lost when a new result arrives.

Another slide with the same name gets a folder of its own. A sample never replaces a fuller result.
An old result is moved to `earlier`, unless the new one says all that it did. A user's own file is
never replaced.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tira_engine.core.errors import FullerResultError, InTheWayError, TiraError
from tira_engine.core.names import folder_key, safe_name, unique_name, unnumbered
from tira_engine.export.descriptor_table import TILES_FILE
from tira_engine.export.qupath import GEOJSON_FILE, write_geojson
from tira_engine.export.report import REPORT_FILE, write_report
from tira_engine.prediction.result import Prediction
from tira_engine.prediction.result_file import RESULT_FILE, read_result, write_result
from tira_engine.runs.contents import (
    Stored,
    read_failures,
    stored_result,
    stored_results,
    write_failures,
)
from tira_engine.runs.origin import Origin
from tira_engine.runs.summary import make_way_for_tables, write_tables
from tira_engine.storage.files import draft_of, sha256
from tira_engine.storage.own_files import holds, locked
from tira_engine.tables.table import write_table

# Each file, with bytes by which we recognize it as ours, whichever release wrote it. The result
# file says which input the others are from, so it is written first and deleted last.
_MARKS = {
    RESULT_FILE: b'{"kind": "result"',
    TILES_FILE: b"x,y,size,tissue,p_",
    GEOJSON_FILE: b'"tira":{',
    REPORT_FILE: b"<title>TIRA report",
}
_EARLIER = "earlier"


def write_slide_folder(
    prediction: Prediction,
    out: Path,
    origin: Origin,
    *,
    from_bounds_origin: bool = True,
    use_cache: bool = True,
) -> Prediction:
    """Write everything about one slide under `out`, and return the result as it is named there."""
    while True:
        with draft_of(out / safe_name(prediction.name)) as draft:
            write_table(prediction.to_frame(), draft / TILES_FILE)
            write_geojson(prediction, draft / GEOJSON_FILE, from_bounds_origin=from_bounds_origin)
            write_report(prediction, draft / REPORT_FILE, use_cache=use_cache)
            files = {file.name: sha256(file) for file in draft.iterdir()}
            recorded = origin.model_copy(update={"files": files}).model_dump_json()
            write_result(prediction, draft / RESULT_FILE, recorded)
            with locked(out):
                earlier = stored_result(out, prediction.name)
                if earlier is None or origin.is_of_same_input(earlier.origin):
                    _install(draft, Stored(prediction, origin), earlier, out)
                    return prediction
                # Another run has meanwhile given the name to a namesake.
                prediction = replace(prediction, name=free_name(out, prediction.name))


def free_name(out: Path, name: str) -> str:
    return unique_name(unnumbered(name), {folder_key(entry.name) for entry in out.iterdir()})


def _install(draft: Path, new: Stored, earlier: Stored | None, out: Path) -> None:
    name, folder = new.result.name, out / safe_name(new.result.name)
    if earlier and _is_sample_of(new, earlier):
        raise FullerResultError(
            f"{folder} holds a fuller result, from {earlier.result.tiling.count:,} tiles, which "
            f"was kept. For one from {new.result.tiling.count:,} tiles, write to another folder."
        )
    require_own_files(out, name)
    if earlier and _repeats(new, earlier) and not _was_edited(folder, earlier.origin):
        write_tables(out, without=name)
        for file in reversed(_MARKS):
            (folder / file).unlink(missing_ok=True)
    else:
        set_aside(out, name)
    failures = read_failures(out)
    if failures.pop(folder_key(name), None):
        write_failures(failures, out)
        write_tables(out)
    folder.mkdir(exist_ok=True)
    for file in _MARKS:
        (draft / file).replace(folder / file)


def _is_sample_of(new: Stored, earlier: Stored) -> bool:
    is_lesser = new.result.is_partial and new.result.tiling.count < earlier.result.tiling.count
    return is_lesser and not new.origin.has_changed_since(earlier.origin)


def _repeats(new: Stored, earlier: Stored) -> bool:
    """Whether the new result says all that the earlier one did, as on a rerun or after a sample."""
    old, result = earlier.result, new.result
    is_hand_made = old.tiling.is_region or old.is_outlined
    has_as_much = result.tiling.count >= old.tiling.count and set(result.scores) >= set(old.scores)
    is_alike = new.origin.has_same_content(earlier.origin) and asks_the_same(result, old)
    is_same_work = bool(new.origin.work) and new.origin.work == earlier.origin.work
    return has_as_much and (is_same_work or (is_alike and not is_hand_made))


def _was_edited(folder: Path, origin: Origin) -> bool:
    present = (folder / name for name in origin.files if (folder / name).is_file())
    return any(sha256(path) != origin.files[path.name] for path in present)


def asks_the_same(one: Prediction, other: Prediction) -> bool:
    """Whether two results of a slide share their model, resolution, organ and kind of area."""

    def terms(result: Prediction) -> tuple[object, ...]:
        mpp = result.tiling.slide and result.tiling.slide.grid.mpp
        return result.model.id, mpp, result.tiling.is_region, result.is_outlined, result.organ

    return terms(one) == terms(other)


def require_own_files(out: Path, name: str) -> None:
    """Refuse a slide's folder in which the user has a file of their own under one of our names."""
    folder, earlier = out / safe_name(name), stored_result(out, name)
    if folder.exists() and not folder.is_dir():
        raise InTheWayError(folder)
    present = [folder / file for file in _MARKS if (folder / file).exists()]
    marked = [path for path in present if path.is_file() and holds(path, _MARKS[path.name])]
    # Beside files of ours, one without its mark is damaged or edited. It goes to `earlier`.
    if present and not marked and earlier is None:
        raise InTheWayError(present[0])


def set_aside(out: Path, name: str) -> None:
    """Move a slide's files to where they cannot be taken for its result. The lock must be held."""
    folder = out / safe_name(name)
    if present := [folder / file for file in reversed(_MARKS) if (folder / file).exists()]:
        write_tables(out, without=name)
        aside = folder / free_name(folder, _EARLIER)
        aside.mkdir()
        for path in present:
            path.replace(aside / path.name)


def earlier_folders(out: Path, name: str) -> set[Path]:
    return set((out / safe_name(name)).glob(f"{_EARLIER}*"))


def finished_result(out: Path, name: str, origin: Origin) -> Prediction | None:
    """A slide's result, if its folder is whole and was made by the same work."""
    folder, earlier = out / safe_name(name), stored_result(out, name)
    is_whole = all((folder / file).is_file() for file in _MARKS)
    with suppress(TiraError):
        if is_whole and earlier and earlier.origin.work == origin.work:
            return read_result(folder / RESULT_FILE)
    return None


def tie_to_patient(out: Path, name: str, origin: Origin) -> None:
    """Give a stored result the patient of `origin`. That changes no score, so none is redone."""
    with locked(out):
        earlier = stored_result(out, name)
        if earlier and (tied := earlier.origin.with_patient_of(origin)) != earlier.origin:
            file = out / safe_name(name) / RESULT_FILE
            result = read_result(file)
            write_tables(out, without=name)
            write_result(result, file, tied.model_dump_json())


def write_outputs(prediction: Prediction, out: Path | str, *, patient: str | None = None) -> Path:
    """Write one result as `tira predict` would, and return the slide's folder.

    The folder's tables are brought up to date too.

    Args:
        prediction: The result. Its name is numbered if another slide's result has it.
        out: The output folder, which is made if need be.
        patient: Whose slide it is. With one, the slide also counts in `patients.csv`.

    Raises:
        TiraError: The result is a sample and a fuller one is there, or a file of your own would
            be replaced.
    """
    out, slide = Path(out), prediction.tiling.slide
    source = prediction.source or (slide.path if slide else "")
    origin = Origin.of_source(source, slide)
    with locked(out):
        make_way_for_tables(out, with_patients=bool(patient))
        own = _own_result(prediction.name, origin, out)
    if patient is not None:
        origin = origin.with_patient_of(Origin(patient=patient))
    elif own and own.origin.still_holds_for(origin):
        origin = origin.with_patient_of(own.origin)
    name = own.result.name if own else prediction.name
    named = write_slide_folder(replace(prediction, name=name), out, origin)
    with locked(out):
        write_tables(out, [named.name])
    return out / safe_name(named.name)


def _own_result(name: str, origin: Origin, out: Path) -> Stored | None:
    """What the folder holds of this input already, under its name or a numbered one."""
    for stored in stored_results(out):
        names = map(folder_key, (stored.result.name, unnumbered(stored.result.name)))
        if folder_key(name) in names and origin.is_of_same_input(stored.origin):
            return stored
    return None
