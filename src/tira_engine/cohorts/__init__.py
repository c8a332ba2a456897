"""Patients, their labels, and which files and scores are theirs."""
