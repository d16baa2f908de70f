"""Cross-validation of either model."""

from mlxgp_pymc.validation.cross_validation import CrossValidation, cross_validate

__all__ = ["CrossValidation", "cross_validate"]
