"""Deterministic estimation: EM, its starts, and the paper's own method."""
