"""The descriptors' column names and readable names."""

# The twelve that stage 1 learns to predict.
RETAINED = {
    "lymphocyte_abundance": "Lymphocyte abundance",
    "stromal_abundance": "Stromal abundance",
    "mean_lymphocyte_confidence": "Mean lymphocyte confidence",
    "lymphocyte_variability": "Lymphocyte variability",
    "local_immune_neighborhood": "Local immune neighborhood",
    "peripheral_lymphocytes": "Peripheral lymphocytes",
    "core_lymphocytes": "Core lymphocytes",
    "til_density_k10": "TIL density, 10 neighbors",
    "til_density_k30": "TIL density, 30 neighbors",
    "til_density_k100": "TIL density, 100 neighbors",
    "immune_mixing": "Immune mixing",
    "stromal_til_infiltration": "Stromal TIL infiltration",
}
DESCRIPTORS = RETAINED | {
    "tumor_abundance": "Tumor abundance",
    "local_immune_heterogeneity": "Local immune heterogeneity",
    "peripheral_immune_ratio": "Peripheral immune ratio",
    "intratumoral_til": "Intratumoral TIL",
    "tls_count": "Lymphoid clusters (TLS)",
    "tls_fraction": "Lymphocytes in clusters",
}
# All that `descriptors.csv` has a column for.
MEASURES = DESCRIPTORS | {
    "interface_fraction": "Interface share of tiles",
    "interface_enrichment": "Interface attention, against all tiles",
    "interface_enrichment_pooled": "Interface attention, against pooled tiles",
}
