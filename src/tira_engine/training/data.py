"""What a model is trained on: the source patients' files, and what gives them stage 1 targets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.bags.bag import Bag
from tira_engine.bags.feature_file import read_bag
from tira_engine.cohorts.cases import Case, Cohort
from tira_engine.core.arrays import Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.organs import known_organ
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.models.card import STARTER_DIR, read_model_card
from tira_engine.models.folder import TissueModel, load_tissue_model
from tira_engine.storage.cache import key_of
from tira_engine.training.samples import patient_descriptors
from tira_engine.training.settings import TrainSettings


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Source patients. `unlabelled` feature files of whole slides add windows to stage 1.

    `descriptors`, indexed by patient, stand as stage 1 targets in place of those from `tissue`.
    `stated` is the recipe of files that do not record their own. `organs` are where the tumors
    are from, which TCGA's cohort names say by themselves.
    """

    cohort: Cohort
    tissue: TissueModel | None = None
    unlabelled: tuple[Path, ...] = ()
    descriptors: pd.DataFrame | None = None
    stated: StatedRecipe | None = None
    organs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for organ in self.organs:
            known_organ(organ)

    @cached_property
    def recipe(self) -> Recipe:
        if self.tissue is not None:
            return self.tissue.recipe
        return read_bag(self.cohort.cases[0].files[0], self.stated).recipe

    def or_starter_tissue(self) -> "TrainingData":
        """With the starter's tissue classifier, if there is none and the features suit it."""
        if self.tissue is not None or read_model_card().recipe.differences(self.recipe):
            return self
        return replace(self, tissue=load_tissue_model(STARTER_DIR))

    def identity(self) -> str:
        """Changes with the recipe, the tissue classifier or the descriptors."""
        weights = self.tissue.classifier.state_dict().values() if self.tissue else ()
        table = None if self.descriptors is None else self.descriptors.to_csv()
        return key_of(self.recipe, [tensor.numpy().tobytes() for tensor in weights], table)

    def bags(self, case: Case) -> list[Bag]:
        return [self.read(path) for path in case.files]

    def distinct_bags(self, cases: Iterable[Case]) -> Iterator[tuple[Case, list[Bag]]]:
        """Each patient's bags. One slide under two patients' names could be tested on itself."""
        first: dict[str, tuple[Case, Path]] = {}
        for case in cases:
            bags = self.bags(case)
            for path, bag in zip(case.files, bags, strict=True):
                # Sorted, so that the order of the tiles does not matter.
                content = key_of(np.sort(bag.features.sum(axis=1)).tobytes())
                owner, twin = first.setdefault(content, (case, path))
                if owner is not case and bag.tiling.count:
                    raise TiraError(
                        f"{twin.name} and {path.name} hold the same features, but belong to the "
                        f"patients {owner.patient.id} and {case.patient.id}. Remove one of them."
                    )
            yield case, bags

    def read(self, path: Path) -> Bag:
        bag = read_bag(path, self.stated)
        first = f"a cohort with {self.cohort.cases[0].files[0].name}"
        needed_by = "the tissue classifier (--tissue)" if self.tissue else first
        self.recipe.require_same(bag.recipe, of=path.name, needed_by=needed_by)
        return bag

    def require_enough_for(self, settings: TrainSettings) -> None:
        if self.unlabelled and self.descriptors is not None:
            raise TiraError(
                "Unlabelled slides have no row in --descriptors. Give one or the other."
            )
        needs_targets = settings.stage1_targets and self.descriptors is None
        if self.tissue is None and (needs_targets or settings.pooled_tissue or self.unlabelled):
            other = " Or give any measurements as --descriptors." if needs_targets else ""
            raise TiraError(
                f"This needs a tissue classifier for {self.recipe}. Train one with `tira "
                f"train-tissue`, and name it with --tissue.{other}"
            )

    def targets(self, case: Case, bags: Sequence[Bag], names: Sequence[str]) -> Floats:
        """A patient's stage 1 targets, NaN where unknown."""
        if not names:
            return np.empty(0)
        if self.descriptors is not None:
            return np.array(self.descriptors.reindex([case.patient.id])[list(names)], float).ravel()
        assert self.tissue is not None
        return patient_descriptors(bags, self.tissue, names)
