"""The napari plugin of TIRA. Importing it loads neither Qt nor torch."""
