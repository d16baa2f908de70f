"""Type inference: the constants of each type, and the signature of each predicate."""
