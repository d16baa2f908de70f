"""The settings that every notebook reads from its environment."""

import os

SEED_VARIABLE = "MLXGP_SEED"
QUICK_VARIABLE = "MLXGP_QUICK"


def seed() -> int:
    """The seed of every random choice in a notebook."""
    return int(os.environ.get(SEED_VARIABLE, 0))


def size[Size](full: Size, quick: Size) -> Size:
    """`full`, or `quick` in a run that only checks that the notebook works."""
    return quick if os.environ.get(QUICK_VARIABLE) else full
