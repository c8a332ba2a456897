"""What a model is trained on: the patients' files, and the source of their stage 1 targets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.bags.bag import Bag
from tira_engine.bags.feature_file import read_bag
from tira_engine.cohorts.cases import Case, Cohort, feature_files
from tira_engine.core.arrays import Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.organs import known_organ
from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.models.card import STARTER_DIR, read_model_card
from tira_engine.models.folder import TissueModel, load_tissue_model
from tira_engine.storage.fingerprint import fingerprint, work_fingerprint
from tira_engine.training.samples import patient_descriptors
from tira_engine.training.settings import TrainSettings


@dataclass(frozen=True, eq=False, init=False)
class TrainingData:
    """What a model is trained on.

    Args:
        cohort: The labelled patients and their feature files, from `gather_cohort`.
        tissue: A tissue classifier, or its folder, or a model's. With None, `train` takes the
            starter model's if it fits the features.
        unlabelled: Feature files of whole slides, or folders of them. They are cut into windows,
            which give stage 1 more samples.
        descriptors: Any measurements, with a row for each patient id. Stage 1 learns to predict
            these in place of the descriptors that the tissue map gives.
        stated: How the features were made, for files that do not record it.
        organs: Where the tumors are from. TCGA's cohort names say that by themselves.

    Raises:
        TiraError: If an organ is unknown, or a path holds no classifier or no feature files.
    """

    cohort: Cohort
    tissue: TissueModel | None
    unlabelled: tuple[Path, ...]
    descriptors: pd.DataFrame | None
    stated: StatedRecipe | None
    organs: tuple[str, ...]

    def __init__(
        self,
        cohort: Cohort,
        tissue: TissueModel | Path | str | None = None,
        unlabelled: Sequence[Path | str] | Path | str = (),
        descriptors: pd.DataFrame | None = None,
        stated: StatedRecipe | None = None,
        organs: Sequence[str] | str = (),
    ) -> None:
        # The record is frozen, so its fields cannot be assigned in the usual way.
        vars(self).update(
            cohort=cohort,
            tissue=load_tissue_model(tissue) if isinstance(tissue, Path | str) else tissue,
            unlabelled=tuple(feature_files(unlabelled)) if unlabelled else (),
            descriptors=descriptors,
            stated=stated,
            organs=tuple(map(known_organ, [organs] if isinstance(organs, str) else organs)),
        )

    def __repr__(self) -> str:
        patients, unlabelled = len(self.cohort.cases), len(self.unlabelled)
        return f"<TrainingData: {patients} patients, {unlabelled} unlabelled slides>"

    @cached_property
    def recipe(self) -> Recipe:
        """How all the features must have been made."""
        if self.tissue is not None:
            return self.tissue.recipe
        return read_bag(self.cohort.cases[0].files[0], self.stated).recipe

    def or_starter_tissue(self) -> "TrainingData":
        """With the starter's tissue classifier, if there is none and the features suit it."""
        if self.tissue is not None or read_model_card().recipe.differences(self.recipe):
            return self
        return replace(self, tissue=load_tissue_model(STARTER_DIR))

    def identity(self) -> str:
        """A fingerprint of the recipe, the tissue classifier and the descriptors."""
        weights = self.tissue.classifier.state_dict().values() if self.tissue else ()
        table = None if self.descriptors is None else self.descriptors.to_csv()
        parts = [self.recipe, [tensor.numpy().tobytes() for tensor in weights], table]
        if self.tissue and self.tissue.card.tissues != DEFAULT_TISSUES:
            parts.append(self.tissue.card.tissues.codes)
        return work_fingerprint(*parts)

    def bags(self, case: Case) -> list[Bag]:
        return [self.read(path) for path in case.files]

    def distinct_bags(self, cases: Iterable[Case]) -> Iterator[tuple[Case, list[Bag]]]:
        """Each patient's bags. Refuses one slide under two patients, which could leak a label."""
        first: dict[str, tuple[Case, Path]] = {}
        for case in cases:
            bags = self.bags(case)
            for path, bag in zip(case.files, bags, strict=True):
                # Sorted, so that the order of the tiles does not matter.
                content = fingerprint(np.sort(bag.features.sum(axis=1)))
                owner, twin = first.setdefault(content, (case, path))
                if owner is not case and bag.tiling.count:
                    text = (
                        f"{twin.name} and {path.name} hold the same features, but belong to the "
                        f"patients {owner.patient.id} and {case.patient.id}. Remove one of them."
                    )
                    raise TiraError(Note("same_features", text, files=(twin.name, path.name)))
            yield case, bags

    def read(self, path: Path) -> Bag:
        bag = read_bag(path, self.stated)
        first = f"a cohort with {self.cohort.cases[0].files[0].name}"
        needed_by = "the tissue classifier" if self.tissue else first
        self.recipe.require_same(bag.recipe, of=path.name, needed_by=needed_by)
        return bag

    def require_enough_for(self, settings: TrainSettings) -> None:
        """Refuse, before any training, if the settings need something that these data lack."""
        if self.unlabelled and self.descriptors is not None:
            text = (
                "Unlabelled slides have no row in a table of measurements. Give only one of them."
            )
            raise TiraError(Note("unlabelled_with_descriptors", text))
        if self.tissue is not None:
            for code in settings.pooled_tissue:
                self.tissue.card.tissues.index(code)
            return
        needs_targets = settings.stage1_targets and self.descriptors is None
        if needs_targets or settings.pooled_tissue or self.unlabelled:
            other = " Or give any measurements of the patients as targets." if needs_targets else ""
            text = f"This needs a tissue classifier for {self.recipe}. Train one first.{other}"
            code = "needs_stage1_targets" if needs_targets else "needs_tissue_classifier"
            raise TiraError(Note(code, text, encoder=self.recipe.encoder))

    def targets(self, case: Case, bags: Sequence[Bag], names: Sequence[str]) -> Floats:
        """A patient's stage 1 targets, NaN where unknown."""
        if not names:
            return np.empty(0)
        if self.descriptors is not None:
            return np.array(self.descriptors.reindex([case.patient.id])[list(names)], float).ravel()
        assert self.tissue is not None
        return patient_descriptors(bags, self.tissue, names)
