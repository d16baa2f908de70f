"""Whether the chains can be trusted: on hyperparameters, and on assignments and atoms too."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays, site_weights

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP

# The worst of hundreds of indicators exceeds the usual limit by chance alone.
R_HAT_LIMIT, INDICATOR_R_HAT_LIMIT = 1.01, 1.05
FEWEST_EFFECTIVE_DRAWS = 100
MOST_NAMED = 3
FEWEST_DRAWS = 8
SUSPECTS = 30
STUCK_DRAWS, STUCK_DOUBT, DOUBT_PROBES = 100, 0.2, 3


def diagnose(model: "MLxGP", trace: DrawArrays, *, rules_are_all: bool) -> pd.DataFrame:
    """A row for each hyperparameter, and for the worst assignment and the worst atom.

    Returns
    -------
    pandas.DataFrame
        `r_hat`, `ess_bulk`, `stuck` (whether a chain never moved where it should have), `ok`, and
        `where`, the site or atom with the largest R-hat.
    """
    rows = {}
    for process, free in zip(model.processes, trace.free, strict=True):
        for parameter, place in process.parameters.slices.items():
            draws = trace.by_chain(free[:, place])
            is_stuck = (np.ptp(draws, axis=1) == 0).any() and draws.shape[1] >= STUCK_DRAWS
            rows[process.variable(parameter)[0]] = _row(draws, R_HAT_LIMIT, is_stuck, "")
    stuck = _stuck(model, trace) if rules_are_all else np.zeros(trace.worlds.shape[1], bool)
    n_sites = model.gate.sites.count
    names = [f"site {site}" for site in labels.coords(model)["site"]] + model.gate.variable_names[
        n_sites:
    ]
    for name, part in {"assignments": slice(n_sites), "atoms": slice(n_sites, None)}.items():
        if len(stuck[part]):
            suspects, indicators = _suspects(trace.by_chain(trace.worlds[:, part]))
            worst = [*np.flatnonzero(stuck[part]), *suspects]
            where = names[part][worst[0]] if worst else ""
            rows[name] = _row(indicators, INDICATOR_R_HAT_LIMIT, stuck[part].any(), where)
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


def _problem(name: str, row: pd.Series) -> str:
    place = f"{name} at {row['where']}" if row["where"] else name
    if row["stuck"]:
        return f"{place} (stuck)"
    return f"{place} (R-hat {row['r_hat']:.3f}, {row['ess_bulk']:,.0f} effective draws)"


def _row(
    draws: Floats | Bools, limit: float, is_stuck: bool | np.bool_, where: str
) -> dict[str, object]:
    """`draws` is (chains, draws, entries); with no entries, nothing varies and nothing is wrong."""
    from arviz_stats.base import array_stats

    r_hat, ess = 1.0, float(draws.shape[0] * draws.shape[1])
    if draws.shape[1] < FEWEST_DRAWS:
        r_hat = ess = np.nan
    elif draws.shape[2]:
        with np.errstate(all="ignore"):
            method = "split" if draws.dtype == bool else "rank"
            axes, numbers = {"chain_axis": 0, "draw_axis": 1}, draws * 1.0
            compared = numbers if len(draws) > 1 else _halves(numbers)
            r_hats = array_stats.rhat(compared, method=method, **axes)
            r_hat = float(np.nan_to_num(r_hats, nan=1.0, posinf=np.inf).max())
            ess = float(array_stats.ess(numbers, method="bulk", **axes).min())
    is_stuck = bool(is_stuck or r_hat == np.inf)
    is_ok = r_hat <= limit and ess >= FEWEST_EFFECTIVE_DRAWS and not is_stuck
    return {"r_hat": r_hat, "ess_bulk": ess, "stuck": is_stuck, "ok": is_ok, "where": where}


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, half : 2 * half]])


def _suspects(states: np.ndarray) -> tuple[list[int], Bools]:
    """The variables on whose states the half chains differ most, with those states' indicators."""
    halves = _halves(states) if states.shape[1] > 1 else states
    shares = np.stack(
        [(halves == state).mean(axis=1) for state in range(states.max() + 1)], axis=-1
    )
    overall = shares.mean(axis=0)
    varies = (overall > 0) & (overall < 1)
    disagreement = shares.var(axis=0)[varies] / (overall * (1 - overall))[varies]
    variables, values = np.argwhere(varies)[np.argsort(-disagreement)[:SUSPECTS]].T
    return variables.tolist(), states[:, :, variables] == values


def _stuck(model: "MLxGP", trace: DrawArrays) -> Bools:
    """(variables,): never changed within a chain, although the rules and data leave it in doubt.

    R-hat cannot see chains that are all stuck at one value.
    """
    stuck = np.zeros(trace.worlds.shape[1], bool)
    starts = model.gate.network.offsets[:-1]
    for draws in np.split(np.arange(len(trace)), trace.n_chains):
        if len(draws) < STUCK_DRAWS:
            break
        doubts = []
        for draw in draws[np.linspace(0, len(draws) - 1, DOUBT_PROBES).astype(int)]:
            world = trace.worlds[draw]
            weights = site_weights(model, world).T
            per_expert = zip(model.processes, trace.free_at(draw), weights, strict=True)
            fits = np.column_stack(
                [process.leave_site_out(*given) for process, *given in per_expert]
            )
            doubts.append(1 - model.gate.solve(fits).marginals[starts + world])
        stuck |= (np.ptp(trace.worlds[draws], axis=0) == 0) & (np.min(doubts, axis=0) > STUCK_DOUBT)
    return stuck
