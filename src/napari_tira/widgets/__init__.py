"""The docked panel and its parts."""
