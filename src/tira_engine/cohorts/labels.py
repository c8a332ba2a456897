"""Label tables as people have them. A label that is not understood is an error, not a negative."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from tira_engine.bags.inputs import INPUT_SUFFIXES
from tira_engine.cohorts.hospitals import read_hospitals
from tira_engine.core.errors import TiraError
from tira_engine.core.names import as_typed, is_numbered, key_of
from tira_engine.core.tasks import POSITIVE_NAMES, TMB_HIGH_PER_MB
from tira_engine.tables.table import Table, is_missing, read_table

PATIENT_COLUMNS = (
    *("patient", "patient id", "patient identifier", "case", "case id"),
    *("submitter id", "case submitter id", "bcr patient barcode"),
)
SLIDE_COLUMNS = ("slide", "slide id", "slide name", "filename")
_MSI_COLUMNS = (
    *("msi", "msi status", "is msih", "msi-h", "msi label", "subtype"),
    *("msi mantis score", "msi score mantis", "msisensor score", "msi score"),
)
_TMB_COLUMNS = (
    *("tmb", "tmb (nonsynonymous)", "tmb status", "tmb class", "tmb-h", "tmb (mut/mb)"),
    "tumor mutational burden",
)
LABEL_COLUMNS = ("label", *_MSI_COLUMNS, *_TMB_COLUMNS)
_COHORT_COLUMNS = ("cohort", "tcga pancanatlas cancer type acronym", "cancer type acronym")

_YES, _NO = {"true", "yes", "positive", "pos", "high"}, {"false", "no", "negative", "neg", "low"}
_WORDS = {
    "msi": dict.fromkeys(_YES | {"msih", "msi", "msihigh", "dmmr", "mmrd", "deficient"}, True)
    | dict.fromkeys(_NO | {"mss", "msil", "msilow", "nonmsih", "mssmsil", "msilmss"}, False)
    | dict.fromkeys({"pmmr", "mmrp", "proficient", "stable"}, False)
    | {"instable": True, "unstable": True},
    "tmb": dict.fromkeys(_YES | {"tmbh", "tmbhigh"}, True)
    | dict.fromkeys(_NO | {"tmbl", "tmblow"}, False),
}
# TCGA's molecular subtypes, such as COAD_MSI or UCEC_CN_LOW.
_SUBTYPE = re.compile(r"[A-Z]{3,4}_(MSI|CIN|GS|POLE|EBV|CN_LOW|CN_HIGH)", re.IGNORECASE)
_BARCODE = re.compile(r"TCGA-([A-Z0-9]{2})-[A-Z0-9]{4}(?![A-Z0-9])", re.IGNORECASE)
_NORMAL_SAMPLE = re.compile(r"TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}-1\d(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class LabelOptions:
    """Columns to use in place of those recognized. From `msi_cutoff` up, a score is MSI-H."""

    patient_column: str | None = None
    msi_column: str | None = None
    msi_cutoff: float | None = None
    tmb_column: str | None = None
    cohort_column: str | None = None
    slide_table: Path | None = None


@dataclass(frozen=True)
class Patient:
    id: str
    msi: bool | None = None
    tmb: bool | None = None
    cohort: str | None = None
    hospital: str | None = None

    def label(self, task: str) -> bool | None:
        return self.msi if task == "msi" else self.tmb


@dataclass(frozen=True, eq=False)
class Labels:
    """Patients, and the patient of each listed slide. Both are keyed without regard to case.

    `columns` are those that the ids, labels and cohorts were read from, which are no measurements.
    """

    patients: Mapping[str, Patient]
    slides: Mapping[str, str]
    origin: str = ""
    columns: tuple[str, ...] = ()

    def patient_of(self, name: str) -> Patient | None:
        """The patient whose slide or id is this file name, or leads it up to a separator.

        A name such as `001 (2)` must match whole: we give it to a namesake of `001`, who may be
        anyone.
        """
        name = as_typed(name)
        cuts = () if is_numbered(name) else re.finditer(r"[-_. ]", name)
        for end in sorted([len(name), *(cut.start() for cut in cuts)], reverse=True):
            start = name[:end].casefold()
            if start in self.slides or start in self.patients:
                return self._listed(start)
        return None

    def exactly(self, name: str) -> Patient | None:
        """The patient whose id or listed slide is just this name, or this TCGA barcode's."""
        name = as_typed(name)
        return self._listed(name.casefold()) or self._listed(patient_id(name).casefold())

    def _listed(self, key: str) -> Patient | None:
        return self.patients.get(self.slides.get(key, key))


def labels_of(ids: Iterable[str]) -> Labels:
    """Patients known only by their ids, to match file names against."""
    return Labels({name.casefold(): Patient(name) for name in ids}, {})


def patient_id(text: str) -> str:
    """An id as given, except that a TCGA barcode of a sample or slide is cut to its patient."""
    barcode = _BARCODE.match(text)
    return barcode[0].upper() if barcode else text


def is_normal_tissue(name: str) -> bool:
    """Whether a TCGA barcode is of a sample without tumor, which its patient's label is not of."""
    return bool(_NORMAL_SAMPLE.match(name))


def class_counts(patients: Iterable[Patient], task: str) -> str:
    labels = [patient.label(task) for patient in patients]
    return (
        f"{task.upper()}: {labels.count(True)} {POSITIVE_NAMES[task]}, {labels.count(False)} not, "
        f"{labels.count(None)} unknown"
    )


def read_labels(path: Path | str, options: LabelOptions | None = None) -> Labels:
    options = options or LabelOptions()
    named = [options.patient_column, options.msi_column, options.tmb_column]
    known = (*PATIENT_COLUMNS, *SLIDE_COLUMNS, *LABEL_COLUMNS, *filter(None, named))
    table = without_normal_tissue(read_table(path, known))
    ids = patient_ids(table, options.patient_column, "--patient-column")
    msi = _column(table, options.msi_column, _MSI_COLUMNS, "--msi-column")
    msi = msi or table.require("msi", "label", option="--msi-column")
    tmb = _column(table, options.tmb_column, _TMB_COLUMNS, "--tmb-column")
    cohort = _column(table, options.cohort_column, _COHORT_COLUMNS, "--cohort-column")
    sites = [barcode[1] if (barcode := _BARCODE.match(name)) else None for name in ids]
    hospitals, note = read_hospitals(table, ids, sites)
    rows = zip(
        ids,
        _classes(table, msi, "msi", options.msi_cutoff),
        _classes(table, tmb, "tmb", None) if tmb else [None] * len(ids),
        _texts(table, cohort),
        hospitals,
        strict=True,
    )
    patients: dict[str, Patient] = {}
    for name, msi_high, tmb_high, group, hospital in rows:
        new = Patient(name, msi_high, tmb_high, group, hospital)
        patients[name.casefold()] = _merged(patients.get(name.casefold(), new), new, table.name)
    origin = f"{table.name}: MSI from column {msi}; TMB {f'from {tmb}' if tmb else 'absent'}."
    if not (options.patient_column or table.matching(PATIENT_COLUMNS) or all(sites)):
        origin += " It has no patient column, so each slide counts as a patient."
    origin = f"{origin} {note}".rstrip()
    columns = tuple(filter(None, (options.patient_column, msi, tmb, cohort)))
    if options.slide_table is not None:
        table = read_table(options.slide_table, known)
        table.require(*SLIDE_COLUMNS)
        ids = patient_ids(table, next(iter(table.matching(filter(None, named[:1]))), None))
    return Labels(patients, _slides(table, ids), origin, columns)


def without_normal_tissue(table: Table) -> Table:
    names = table.cells[table.matching((*PATIENT_COLUMNS, *SLIDE_COLUMNS))]
    is_normal = names.map(is_normal_tissue).any(axis=1)
    if is_normal.all():
        raise TiraError(f"{table.name} lists only samples of normal tissue.")
    return replace(table, cells=table.cells[~is_normal])


def patient_ids(table: Table, chosen: str | None = None, option: str | None = None) -> list[str]:
    """Each row's patient. A table of slides alone has one patient a slide."""
    column = _column(table, chosen, PATIENT_COLUMNS, option)
    column = column or table.find(*SLIDE_COLUMNS)
    column = column or table.require("patient", option=option)
    cells = table.cells[column]
    for line in cells.index[cells == ""]:
        raise TiraError(f"{table.name}, line {line} names no patient in column {column}.")
    return [patient_id(cell) for cell in cells]


def _column(
    table: Table, chosen: str | None, aliases: tuple[str, ...], option: str | None
) -> str | None:
    """The column chosen; else the one with our own name for it; else the one recognized."""
    if chosen is not None:
        return chosen if chosen in table.cells else table.require(chosen)
    return table.find(aliases[0], option=option) or table.find(*aliases, option=option)


def _texts(table: Table, column: str | None) -> list[str | None]:
    if column is None:
        return [None] * len(table.cells)
    return [None if is_missing(cell) else cell for cell in table.cells[column]]


def _classes(table: Table, column: str, task: str, cutoff: float | None) -> list[bool | None]:
    cells = table.cells[column]
    given = [cell for cell in cells if not is_missing(cell)]
    binary = [cell for cell in given if re.fullmatch(r"[01]([.,]0+)?", cell)]
    numeric = [cell for cell in given if re.match(r"-?[.,]?\d", cell)]
    if cutoff is None and len(numeric) == len(binary) and "score" not in key_of(column):
        return [_word(table, line, column, task) for line in cells.index]
    if cutoff is None and task == "msi":
        raise TiraError(
            f"{table.name}: column {column} holds numbers other than 0 and 1. If it is a score, "
            "give the value from which a tumor is MSI-H with --msi-cutoff."
        )
    values = table.numbers(column)
    for line in cells.index[values < 0]:
        raise table.error(line, column, "is negative. Leave unknown values blank")
    cutoff = TMB_HIGH_PER_MB if cutoff is None else cutoff
    return [None if np.isnan(value) else bool(value >= cutoff) for value in values]


def _word(table: Table, line: int, column: str, task: str) -> bool | None:
    cell = str(table.cells[column][line])
    if is_missing(cell):
        return None
    if re.fullmatch(r"[01]([.,]0+)?", cell):
        return cell.startswith("1")
    if task == "msi" and (subtype := _SUBTYPE.fullmatch(cell)):
        # POLE takes precedence over MSI among the subtypes, and a tumor can be both.
        return {"MSI": True, "POLE": None}.get(subtype[1].upper(), False)
    # A trailing sign, as in "MSI-", reverses the word before it.
    if key_of(cell) in _WORDS[task] and not cell.endswith(("-", "?", "-)")):
        return _WORDS[task][key_of(cell)]
    accepted = "MSI-H, MSI-L, MSS" if task == "msi" else "mutations/Mb, high, low"
    raise table.error(line, column, f"is not a known label. Use {accepted}, 1, 0 or a blank")


def _merged(old: Patient, new: Patient, table_name: str) -> Patient:
    for field in fields(Patient)[1:]:
        before, after = getattr(old, field.name), getattr(new, field.name)
        if before is None:
            old = replace(old, **{field.name: after})
        elif after is not None and after != before:
            raise TiraError(
                f"{table_name} gives patient {old.id} conflicting values for {field.name}. "
                "Correct or remove one of the rows."
            )
    return old


def _slides(table: Table, ids: list[str]) -> dict[str, str]:
    column = table.find(*SLIDE_COLUMNS)
    slides: dict[str, str] = {}
    for cell, patient in zip(_texts(table, column), ids, strict=True):
        if cell is None:
            continue
        name = re.split(r"[/\\]", cell.casefold())[-1]
        name = name.rsplit(".", 1)[0] if name.endswith(INPUT_SUFFIXES) else name
        if slides.setdefault(name, patient.casefold()) != patient.casefold():
            raise TiraError(f"{table.name} gives the slide {cell} to more than one patient.")
    return slides
