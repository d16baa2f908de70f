"""Whether chains can be trusted: split R-hat and bulk ESS (Vehtari et al. 2021)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats

# The worst of hundreds of entries exceeds the usual limit by chance alone.
R_HAT_LIMIT, WORST_OF_MANY_R_HAT_LIMIT = 1.01, 1.05
FEWEST_EFFECTIVE_DRAWS = 100
FEWEST_DRAWS = 8
STUCK_DRAWS = 100
MOST_NAMED = 3


class Watched(NamedTuple):
    """A quantity whose mixing is judged.

    Attributes
    ----------
    draws : (chains, draws, entries)
        With no entries, nothing varies and nothing is wrong.
    worst_of_many
        Whether the entries stand for many more, as sites and latents do.
    stuck
        Whether the model knows of a chain that never moved where it should have.
    where
        The name of the worst entry.
    """

    draws: Floats | Bools
    worst_of_many: bool = False
    stuck: bool = False
    where: str = ""


def diagnose(watched: Mapping[str, Watched]) -> pd.DataFrame:
    """A row for each quantity: its worst `r_hat` and `ess_bulk`, `stuck`, `ok` and `where`."""
    rows = {name: _row(quantity) for name, quantity in watched.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def verdict(table: pd.DataFrame) -> str:
    """The table of `diagnose` in a sentence or two."""
    if table["ok"].all():
        return (
            f"The chains agree: R-hat is at most {table['r_hat'].max():.3f}, and there are at "
            f"least {table['ess_bulk'].min():,.0f} effective draws."
        )
    if table["r_hat"].isna().any():
        return "There are too few draws to tell whether the chains converged."
    failed = table[~table["ok"]].sort_values(["stuck", "r_hat"], ascending=False)
    problems = [_problem(str(name), row) for name, row in failed.head(MOST_NAMED).iterrows()]
    if len(failed) > MOST_NAMED:
        problems.append(f"and {len(failed) - MOST_NAMED} more in `diagnostics`")
    return f"The chains have not converged: {'; '.join(problems)}. Raise `draws` and `tune`."


def halves(draws: np.ndarray) -> np.ndarray:
    """Each chain as two: (chains, draws, ...) to (2 chains, draws // 2, ...)."""
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, half : 2 * half]])


def _row(quantity: Watched) -> dict[str, object]:
    draws = quantity.draws
    r_hat, ess = _r_hat_and_ess(draws)
    is_constant = draws.dtype != bool and (np.ptp(draws, axis=1) == 0).any()
    is_stuck = bool(
        quantity.stuck or r_hat == np.inf or (is_constant and draws.shape[1] >= STUCK_DRAWS)
    )
    limit = WORST_OF_MANY_R_HAT_LIMIT if quantity.worst_of_many else R_HAT_LIMIT
    ok = r_hat <= limit and ess >= FEWEST_EFFECTIVE_DRAWS and not is_stuck
    return {"r_hat": r_hat, "ess_bulk": ess, "stuck": is_stuck, "ok": ok, "where": quantity.where}


def _r_hat_and_ess(draws: Floats | Bools) -> tuple[float, float]:
    from arviz_stats.base import array_stats  # slow to import, and `fit` has no use for it

    n_chains, n_draws, n_entries = draws.shape
    if n_draws < FEWEST_DRAWS:
        return np.nan, np.nan
    if not n_entries:
        return 1.0, float(n_chains * n_draws)
    axes, numbers = {"chain_axis": 0, "draw_axis": 1}, draws * 1.0
    method = "split" if draws.dtype == bool else "rank"
    with np.errstate(all="ignore"):
        r_hats = array_stats.rhat(
            numbers if n_chains > 1 else halves(numbers), method=method, **axes
        )
        ess = array_stats.ess(numbers, method="bulk", **axes)
    return float(np.nan_to_num(r_hats, nan=1.0, posinf=np.inf).max()), float(ess.min())


def _problem(name: str, row: pd.Series) -> str:
    place = f"{name} at {row['where']}" if row["where"] else name
    if row["stuck"]:
        return f"{place} (stuck)"
    return f"{place} (R-hat {row['r_hat']:.3f}, {row['ess_bulk']:,.0f} effective draws)"
