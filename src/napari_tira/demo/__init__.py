"""Slides to try the plugin on: a synthetic one, and two public ones."""
