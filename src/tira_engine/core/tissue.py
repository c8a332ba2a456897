"""The nine tissue classes of NCT-CRC-HE-100K, in the order used by every probability array."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TissueClass:
    code: str
    label: str
    color: str


TISSUES = (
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
CODES = tuple(tissue.code for tissue in TISSUES)
LYM, MUC, STR, TUM = (CODES.index(code) for code in ("LYM", "MUC", "STR", "TUM"))
