"""The paper's experiments, from one study file."""
