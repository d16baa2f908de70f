"""Markov logic: rules and evidence in, beliefs out. Knows nothing of GPs or PyMC."""
