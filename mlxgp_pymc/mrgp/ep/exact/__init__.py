"""EP with the full Gaussian posterior of an additive model."""
