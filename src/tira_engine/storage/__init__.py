"""Writing files safely, and the cache."""
