"""Patients, their labels, and which files are theirs."""
