"""Gaussian processes that know rules and relations, on PyMC."""
