"""The two biomarkers, in the order of every model's outputs."""

TASKS = ("msi", "tmb")
POSITIVE_NAMES = {"msi": "MSI-H", "tmb": "TMB-H"}
TMB_HIGH_PER_MB = 10.0
