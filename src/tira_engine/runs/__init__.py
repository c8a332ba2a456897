"""Working through many inputs, here or on a cluster."""
