"""The classes that a tissue classifier tells apart, such as tumor, stroma and lymphocytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note

# The tumor check and the spatial descriptors are defined by these, so every set has them.
REQUIRED_CODES = ("TUM", "LYM", "STR")


@dataclass(frozen=True)
class TissueClass:
    """One kind of tissue.

    Attributes:
        code: Its short name in capitals: "TUM". Its column in `tiles.csv` is `p_TUM`.
        label: Its name in legends: "Tumor".
        color: Its color in maps, as "#rrggbb".
    """

    code: str
    label: str
    color: str

    def __post_init__(self) -> None:
        is_code = re.fullmatch(r"[A-Z][A-Z0-9]{0,15}", self.code)
        is_label = re.fullmatch(r"\w[\w ,()/-]{0,39}", self.label)
        if not (is_code and is_label and re.fullmatch(r"#[0-9a-fA-F]{6}", self.color)):
            text = (
                f"'{self.code}', '{self.label}', '{self.color}' is not a tissue class. Give a code "
                "of up to 16 capitals or digits, a label of a few words, and a color as #rrggbb."
            )
            raise TiraError(Note("bad_tissue_class", text, codes=(self.code,)))


@dataclass(frozen=True)
class TissueSet:
    """A classifier's classes, in the order of the columns of its probabilities.

    It can be iterated and has a length, and `"MUC" in tissues` asks for a code. Every set has the
    codes TUM (tumor), LYM (lymphocytes) and STR (stroma). Any other, such as MUC, may be absent.

    Raises:
        TiraError: If a code is repeated, or one of those three is missing.
    """

    classes: tuple[TissueClass, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))
        if len(set(self.codes)) < len(self) or not set(REQUIRED_CODES) <= set(self.codes):
            text = (
                f"Tissue classes must all differ, and include {', '.join(REQUIRED_CODES)}. "
                f"These are {', '.join(self.codes)}."
            )
            raise TiraError(Note("bad_tissue_class", text, codes=self.codes))

    @property
    def codes(self) -> tuple[str, ...]:
        """The classes' codes, in order."""
        return tuple(tissue.code for tissue in self.classes)

    def index(self, code: str) -> int:
        """The column of the class with this code. Raises `TiraError` if there is none."""
        if code not in self:
            text = f"There is no tissue class {code}. Choose from {', '.join(self.codes)}."
            raise TiraError(Note("unknown_tissue_class", text, codes=(code,)))
        return self.codes.index(code)

    def indices(self, *codes: str) -> list[int]:
        """The columns of those of these codes that the set has."""
        return [self.index(code) for code in codes if code in self]

    def __contains__(self, code: object) -> bool:
        return code in self.codes

    def __iter__(self) -> Iterator[TissueClass]:
        return iter(self.classes)

    def __len__(self) -> int:
        return len(self.classes)


# The nine classes of the NCT-CRC-HE-100K data set.
DEFAULT_TISSUES = TissueSet(
    (
        TissueClass("ADI", "Fat", "#f0e442"),
        TissueClass("BACK", "Background", "#d9d9d9"),
        TissueClass("DEB", "Debris", "#8c564b"),
        TissueClass("LYM", "Lymphocytes", "#1f3cff"),
        TissueClass("MUC", "Mucin", "#7fc8f8"),
        TissueClass("MUS", "Muscle", "#e69f00"),
        TissueClass("NORM", "Normal mucosa", "#009e73"),
        TissueClass("STR", "Stroma", "#b5e48c"),
        TissueClass("TUM", "Tumor", "#d7191c"),
    )
)
