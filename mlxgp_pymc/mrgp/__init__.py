"""Gaussian processes over many entity types and relations."""
