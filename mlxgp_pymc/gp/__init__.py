"""Kernels, priors and Gaussian algebra. Knows nothing of logic."""
