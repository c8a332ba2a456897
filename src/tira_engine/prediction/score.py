"""One task's score, and the call that its threshold gives."""

import statistics
from dataclasses import dataclass, replace

from tira_engine.core.notebook import html_table
from tira_engine.core.tasks import task_named
from tira_engine.prediction.sampling import SETTLED_WITHIN


@dataclass(frozen=True, repr=False)
class Score:
    """The score of one task, such as MSI, from 0 to 1.

    Attributes:
        task: The task's name, such as "msi".
        folds: The probability that each of the model's folds gave.
        threshold: The model's own threshold for a single slide.
        interval: Where the whole slide's score is likely to lie (95%). None unless only a sample
            of the tiles was scored.
        rule_out: A site's own threshold for a single slide. Only a calibrated model has one.
        no_call: Why no threshold applies, such as "zero-shot". Empty if there is a call.
        assumed_organ: The organ that the call assumes, if the user named none.
        patient_rule_out: The site's threshold for the mean of a patient's slides.
        patient_threshold: The model's threshold for that mean, if it differs from `threshold`.
    """

    task: str
    folds: tuple[float, ...]
    threshold: float
    interval: tuple[float, float] | None = None
    rule_out: float | None = None
    no_call: str = ""
    assumed_organ: str = ""
    patient_rule_out: float | None = None
    patient_threshold: float | None = None

    def as_patients(self) -> "Score":
        """The same score, judged by the thresholds for the mean of a patient's slides."""
        threshold = self.threshold if self.patient_threshold is None else self.patient_threshold
        return replace(self, threshold=threshold, rule_out=self.patient_rule_out)

    @property
    def label(self) -> str:
        """The task's name in headings and sentences, such as "MSI"."""
        return task_named(self.task).label

    @property
    def probability(self) -> float:
        """The score itself: the mean of the folds' probabilities."""
        return statistics.fmean(self.folds)

    @property
    def sd(self) -> float:
        """The standard deviation of the folds' probabilities."""
        return statistics.pstdev(self.folds)

    @property
    def folds_above(self) -> int:
        """How many folds reach the threshold in use."""
        return sum(fold >= self.cut for fold in self.folds)

    @property
    def is_narrow(self) -> bool:
        """Whether both ends of the sampling interval, if there is one, are within 0.05."""
        ends = self.interval or ()
        return all(abs(end - self.probability) <= SETTLED_WITHIN for end in ends)

    @property
    def can_rule_out(self) -> bool:
        """Whether a site's threshold applies. It was set on whole slides, so not to a sample."""
        return self.rule_out is not None and self.interval is None

    @property
    def cut(self) -> float:
        """The threshold in use: the site's if it applies, and otherwise the model's."""
        return self.rule_out if self.rule_out is not None and self.can_rule_out else self.threshold

    @property
    def details(self) -> str:
        """The threshold, the folds and any interval, in words."""
        folds = " ".join(f"{fold:.2f}" for fold in self.folds)
        kind = "Rule-out threshold" if self.can_rule_out else "Threshold"
        spread = (
            " Sampling interval {:.2f} to {:.2f}.".format(*self.interval) if self.interval else ""
        )
        threshold = "" if self.no_call else f"{kind} {self.cut:.2f}. "
        return f"{threshold}Folds {folds}.{spread}"

    @property
    def verdict(self) -> str:
        """The call in words, such as "above the model's threshold, if colorectal"."""
        if self.no_call:
            return f"no call ({self.no_call})"
        return f"{self._call}, if {self.assumed_organ}" if self.assumed_organ else self._call

    @property
    def _call(self) -> str:
        name = task_named(self.task).positive
        if self.can_rule_out:
            return f"{name} unlikely" if self.probability < self.cut else f"{name} not ruled out"
        # A slide under the site's threshold for patients proves nothing, but one above it does.
        site = self.patient_rule_out
        if site is not None and self.interval is None and self.probability >= site:
            return f"{name} not ruled out"
        if self.interval and self.interval[0] < self.threshold <= self.interval[1]:
            return "too near the threshold to say yet"
        side = "above" if self.probability >= self.threshold else "below"
        return f"{side} the model's threshold"

    @property
    def headline(self) -> str:
        """The label and the score, with the call, or with the interval if it is of a sample."""
        value = f"{self.label} {self.probability:.2f}"
        if self.interval:
            return "{} ({:.2f} to {:.2f})".format(value, *self.interval)
        return f"{value}, {self.verdict}"

    def __repr__(self) -> str:
        return f"<Score {self.headline}>"

    def _repr_html_(self) -> str:
        rows = {"Call": self.verdict, "Details": self.details}
        return html_table(f"{self.label} {self.probability:.2f}", rows.items())
