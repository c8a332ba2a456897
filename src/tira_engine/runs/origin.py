"""Which input an output was made from, so that two inputs with one name are never mixed up."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tira_engine.bags.bag import SlideSource, Tiling
from tira_engine.bags.feature_file import FEATURE_FILE
from tira_engine.bags.inputs import RESERVED_NAMES, Input
from tira_engine.bags.options import EmbedOptions
from tira_engine.bags.stored_tiling import tile_counts
from tira_engine.core.errors import TiraError
from tira_engine.core.names import folder_key, unique_name, unnumbered
from tira_engine.encoders.recipe import Recipe
from tira_engine.slides.quality import Flaw
from tira_engine.storage import container
from tira_engine.storage.cache import content_digest
from tira_engine.storage.fingerprint import work_fingerprint
from tira_engine.storage.own_files import holds
from tira_engine.storage.places import place_code

_FIRST_RELEASE_WITH_ORIGINS = "0.5.0"


class Origin(BaseModel):
    """What a result or feature file records of its input, and of the work that made it.

    Attributes:
        place: A code for the input's path. This and the next two are empty if they are not known.
        content: The fingerprint of the slide's files, or else of the input's own.
        work: The fingerprint of all that the output depends on.
        patient: The patient that the user says the input belongs to.
        is_training_patient: Whether the model was trained on that patient.
        files: The SHA-256 of each file that was written with a result, by name.
    """

    model_config = ConfigDict(frozen=True)

    place: str = ""
    content: str = ""
    work: str = ""
    patient: str = ""
    is_training_patient: bool = False
    files: dict[str, str] = {}

    @classmethod
    def of(cls, item: Input, *, use_cache: bool) -> Self:
        return cls(place=place_of(item.path), content=_content_of(item, use_cache))

    @classmethod
    def stored_in(cls, path: Path, source: str, slide: SlideSource | None) -> Self:
        """The origin that a file records. Without one, what its source and slide tell."""
        with suppress(ValidationError):
            return cls.model_validate_json(container.stored_origin(path))
        return cls.of_source(source, slide)

    @classmethod
    def of_source(cls, source: str, slide: SlideSource | None) -> Self:
        return cls(place=place_of(source) if source else "", content=slide.digest if slide else "")

    def with_patient_of(self, other: "Origin") -> Self:
        return self.model_copy(update=other.model_dump(include={"patient", "is_training_patient"}))

    def has_same_content(self, other: "Origin") -> bool:
        return bool(self.content) and self.content == other.content

    def has_changed_since(self, earlier: "Origin") -> bool:
        return bool(self.content and earlier.content) and self.content != earlier.content

    def is_of_same_input(self, other: "Origin") -> bool:
        """True if the path or the content is the same, since an input may move or be changed."""
        return self.place == other.place or self.has_same_content(other)

    def still_holds_for(self, now: "Origin") -> bool:
        """Whether this output was made from that input, which is not known to have changed."""
        return now.is_of_same_input(self) and not now.has_changed_since(self)


def embedding_work(item: Input, options: EmbedOptions, recipe: Recipe) -> str:
    """The fingerprint of all that a feature file depends on.

    A new release leaves it as it is, unless the pipeline's version is raised. Writing the same
    features again would change the files' dates, and so have a finished study trained again.
    """
    return _work(_FIRST_RELEASE_WITH_ORIGINS, item, options, recipe)


def scoring_work(item: Input, options: EmbedOptions, *settings: object) -> str:
    """The fingerprint of all that a result depends on. Any release may mend a check or a note."""
    return _work(version("napari-tira"), item, options, *settings)


def _work(release: str, item: Input, options: EmbedOptions, *settings: object) -> str:
    digest = content_digest(item.files(), remember=options.use_cache)
    # The patient, the cache and the weights' folder change no number.
    item, chosen = replace(item, patient=None), replace(options, use_cache=True, encoder_dir=None)
    region = options.region and options.region.as_plain_values()
    return work_fingerprint(release, item, digest, replace(chosen, region=None), region, *settings)


def place_of(path: Path | str) -> str:
    return place_code(os.path.realpath(path))


def _content_of(item: Input, use_cache: bool) -> str:
    if item.slide is not None:
        return _content_of(Input.at(item.slide), use_cache)
    if item.kind == "features" and (slide := slide_of_features(item.path)):
        return slide.digest
    with suppress(TiraError, OSError):
        return content_digest(item.files(), remember=use_cache)
    return ""


def is_our_feature_file(path: Path) -> bool:
    """Whether TIRA wrote this file. It is recognized even if most of it is damaged."""
    return path.is_file() and holds(path, b'{"kind": "feature"')


def slide_of_features(path: Path) -> SlideSource | None:
    """The slide that one of our own feature files records, and stands for."""
    with suppress(TiraError, OSError):
        if is_our_feature_file(path):
            with container.opened(path, FEATURE_FILE) as file:
                return tile_counts(container.read_header(file, FEATURE_FILE)).slide
    return None


def is_lasting(tiling: Tiling) -> bool:
    """Whether every tile could be read. If not, a rerun tries again: the fault may have passed."""
    return Flaw.DAMAGE not in tiling.flawed[:, 2]


def named_for_folder(
    items: Sequence[Input], outputs: Mapping[str, Origin], *, use_cache: bool
) -> list[Input]:
    """Give each input the name that its own earlier output has, or else one that no output has."""
    namesakes = defaultdict(list)
    for name in outputs:
        for key in {folder_key(name), folder_key(unnumbered(name))}:
            namesakes[key].append(name)
    origin_of = cache(lambda item: Origin.of(item, use_cache=use_cache))

    def has_its_place(item: Input, output: Origin) -> bool:
        return output.place == place_of(item.path)

    def has_its_content(item: Input, output: Origin) -> bool:
        return output.has_same_content(origin_of(item))

    names: dict[Input, str] = {}
    unclaimed = set(outputs)
    # Places come first, so that two copies of one slide each keep their own output.
    for is_its_own in (has_its_place, has_its_content):
        for item in items:
            for name in namesakes[folder_key(item.given_name)]:
                if item not in names and name in unclaimed and is_its_own(item, outputs[name]):
                    names[item] = name
                    unclaimed.remove(name)
    taken = {*RESERVED_NAMES, *map(folder_key, outputs)}
    for item in sorted(items, key=lambda item: item.name != item.given_name):
        if item not in names:
            names[item] = unique_name(item.given_name, taken)
    return [replace(item, name=names[item]) for item in items]
