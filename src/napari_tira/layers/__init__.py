"""The slide, its maps and its regions as layers of napari."""
