"""Bags of tile features: making them, storing them and caching them."""
