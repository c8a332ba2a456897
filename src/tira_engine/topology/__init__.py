"""Spatial immune topology: neighbors, the 18 descriptors and the interface."""
