"""What every other package builds on: tasks, tissue classes, notes, errors and devices."""
