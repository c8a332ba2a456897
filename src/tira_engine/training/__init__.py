"""Training the tissue classifier and the two stages of TIRA."""
