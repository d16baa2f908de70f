"""A mixture of Gaussian process experts gated by a Markov logic network."""
