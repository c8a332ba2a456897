"""The panel's state, and the work that it runs in the background."""
