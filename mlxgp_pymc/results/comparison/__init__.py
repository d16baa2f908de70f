"""The fast path against MCMC, for both models."""
