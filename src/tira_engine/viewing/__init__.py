"""The parts of a slide viewer that need no window. `tira_engine.frontend` makes them public."""
