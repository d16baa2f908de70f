"""Cross-validation of either model."""
