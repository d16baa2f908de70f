"""Readings of a posterior: change points, how the rules fare, plain sentences and plots."""
