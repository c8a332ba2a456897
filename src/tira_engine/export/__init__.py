"""Results as tables, pictures, QuPath objects and reports."""
