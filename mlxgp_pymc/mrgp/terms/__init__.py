"""The terms that add up to each target's latent, and which of them a model gets."""
