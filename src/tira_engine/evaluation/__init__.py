"""How good a model's scores are: metrics, curves and thresholds."""
