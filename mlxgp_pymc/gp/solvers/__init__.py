"""Gaussian process regression on weighted points, behind one small interface."""
