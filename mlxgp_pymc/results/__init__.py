"""What every result has: diagnostics, comparison, cross-validation and a file."""
