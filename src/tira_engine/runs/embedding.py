"""Writing the feature files of many inputs, without losing any that are there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tira_engine.bags.bag import Bag
from tira_engine.bags.feature_file import read_bag, write_bag
from tira_engine.bags.inputs import Input, embed_with
from tira_engine.bags.options import EmbedOptions
from tira_engine.core.errors import DamagedFileError, FullerResultError, InTheWayError, TiraError
from tira_engine.core.names import folder_key, safe_name, unique_name, unnumbered
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.runs.cluster import Cluster, run_each
from tira_engine.runs.origin import (
    Origin,
    embedding_work,
    is_lasting,
    is_our_feature_file,
    named_for_folder,
    slide_of_features,
)
from tira_engine.storage.own_files import locked


@dataclass(frozen=True)
class EmbedJob:
    """What is the same for every input of a run."""

    spec: EncoderSpec
    out: Path
    options: EmbedOptions = field(default_factory=EmbedOptions)

    def run(self, item: Input, on_progress: OnProgress = quiet) -> str:
        """Write one feature file, and say what became of it."""
        work = embedding_work(item, self.options, self.spec.recipe)
        origin = Origin.of(item, use_cache=self.options.use_cache).model_copy(update={"work": work})
        path = self.out / f"{safe_name(item.name)}.h5"
        earlier = self._earlier(path)
        if earlier and _origin_in(path).work == work and is_lasting(earlier.tiling):
            return f"{earlier.tiling.count:,} tiles, embedded before"
        bag = embed_with(self.spec, item, self.options, on_progress)
        with locked(self.out):
            return self._write(bag, path, origin)

    def _write(self, bag: Bag, path: Path, origin: Origin) -> str:
        said = f"{bag.tiling.count:,} tiles"
        # Read again, since another run may have written it meanwhile.
        earlier = self._earlier(path)
        if earlier and not origin.is_of_same_input(_origin_in(path)):
            taken = {folder_key(file.stem) for file in self.out.iterdir()}
            path = path.with_stem(unique_name(unnumbered(path.stem), taken))
            said = f"{said}, in {path.name}, since another input has its name"
        elif earlier and _origin_in(path).still_holds_for(origin) and _is_less(bag, earlier):
            if bag.tiling.slide != earlier.tiling.slide or _is_less(earlier, bag):
                raise FullerResultError(
                    f"{path} has more tiles or augmented views, and was kept. Write to "
                    "another folder, or delete it."
                )
            return f"{earlier.tiling.count:,} tiles, embedded before and more fully"
        write_bag(bag, path, origin.model_dump_json())
        return said

    def _earlier(self, path: Path) -> Bag | None:
        """The bag at `path`, or None if it is missing or damaged.

        A file that this job could not make again is refused, so that it is never replaced.
        """
        if not path.exists():
            return None
        if not is_our_feature_file(path):
            raise InTheWayError(path)
        try:
            # In full, since only that checks the features against their checksums.
            bag = read_bag(path)
        except DamagedFileError:
            return None
        if self.spec.recipe.differences(bag.recipe) or not _origin_in(path).place:
            text = (
                f"{path} holds features that were made another way. Write to another folder, or "
                "delete it."
            )
            raise TiraError(Note("in_the_way", text, name=path.name))
        return bag


def _is_less(bag: Bag, other: Bag) -> bool:
    """Whether `bag` is a smaller sample than `other`, or has fewer augmented views."""
    views, other_views = (0 if one.views is None else len(one.views) for one in (bag, other))
    is_smaller_sample = bag.tiling.is_partial and bag.tiling.count < other.tiling.count
    return is_smaller_sample or views < other_views


def _origin_in(path: Path) -> Origin:
    slide = slide_of_features(path)
    return Origin.stored_in(path, slide.path if slide else "", slide)


def embed_all(
    inputs: Sequence[Input], job: EmbedJob, on_progress: OnProgress, cluster: Cluster | None = None
) -> Iterator[tuple[Input, str | TiraError]]:
    """Each input, under the name of its feature file, with what became of it."""
    job.out.mkdir(parents=True, exist_ok=True)
    wanted = {folder_key(unnumbered(item.name)) for item in inputs}
    files = [file for file in job.out.glob("*.h5") if folder_key(unnumbered(file.stem)) in wanted]
    ours = filter(is_our_feature_file, files)
    outputs = {file.stem: origin for file in ours if (origin := _origin_in(file)).place}
    named = named_for_folder(inputs, outputs, use_cache=job.options.use_cache)
    work = job.run if cluster else partial(job.run, on_progress=on_progress)
    return run_each(work, named, cluster)
