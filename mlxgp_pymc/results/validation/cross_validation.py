"""`cross_validate`: refit a model on each fold, and score what it did not see."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.checks import require_level
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Table, to_series
from mlxgp_pymc.parallel import map_jobs
from mlxgp_pymc.progress import progress_bars
from mlxgp_pymc.results.base import Model
from mlxgp_pymc.results.validation import folds as dealing
from mlxgp_pymc.results.validation.measures import measures
from mlxgp_pymc.results.validation.task import HeldOut, Task
from mlxgp_pymc.wording import suggestion

SPLITS = ("random", "blocked", "group")
DEFAULT_FOLDS = 10


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(display.Displayed):
    """Held-out predictions and their scores.

    Attributes
    ----------
    scores
        Each measure over all held-out observations together.
    by_fold
        Each fold's size, the measures that are defined on every fold, and how its fit went.
    predictions
        For each observation, in the model's order: its fold, its value and its prediction.
    """

    title: str
    scores: pd.Series
    by_fold: pd.DataFrame
    predictions: pd.DataFrame

    def _view(self) -> tuple[str, display.Sections]:
        size = f"{len(self.by_fold)} folds of {len(self.predictions):,} observations."
        failed = (~self.by_fold["converged"]).sum()
        outcome = f"{failed} did not converge." if failed else "Every fit converged."
        return f"Cross-validation of the {self.title}", {
            "Status": f"{size} {outcome}",
            "Scores": pd.DataFrame([self.scores.to_dict()]),
            "By fold": self.by_fold,
        }


def cross_validate(
    model: Model,
    target: str | None = None,
    *,
    folds: int | ArrayLike | None = None,
    split: Literal["random", "blocked", "group"] = "random",
    by: str | ArrayLike | None = None,
    truth: str | None = None,
    level: float = 0.95,
    random_seed: int = 0,
    n_jobs: int | None = None,
    progressbar: bool = True,
    **fit_options: Any,
) -> CrossValidation:
    """Hide each fold in turn, fit the model anew, and predict what was hidden.

    The rows are those of an MLxGP's data, or of an MRGP's `observations(target)`.

    Parameters
    ----------
    model
    target
        The relation or label of an MRGP that has several.
    folds
        Their number (by default 10, or one for each group if there are fewer), or your own folds:
        a column's name, or a label for each row.
    split
        "random" keeps the share of each class equal. "blocked" hides consecutive stretches.
        "group" hides whole groups.
    by
        A column's name, or a value for each row: the order for "blocked" (by default that of the
        sites, or of the rows), or the groups for "group" (by default the MLxGP's own).
    truth
        The column with the name of each row's true expert, for CMLL and accuracy of an MLxGP.
    level
        The probability of the intervals whose coverage is measured.
    random_seed
        For "random".
    n_jobs
        As in joblib, whose `parallel_config` also applies. The result does not depend on it.
    progressbar
        Whether to show one when the work is long.
    **fit_options
        Passed to `model.fit`.
    """
    if not isinstance(model, Model):
        raise TypeError(f"Pass an MLxGP or an MRGP, not a {type(model).__name__}.")
    require_level(level)
    task = model.validation_task(target, truth)
    known = task.known[task.scored]
    fold = np.full(len(task.scored), -1)
    fold[task.scored] = _deal(task, folds, split, by, random_seed)
    hold_out = partial(task.hold_out, level=level, options=fit_options)
    hidden = [fold == each for each in range(fold.max() + 1)]
    with progress_bars(progressbar):
        held_out = map_jobs(hold_out, hidden, "Cross-validating", n_jobs)
    return _assemble(model.title, known.assign(fold=fold[task.scored]), held_out)


def _deal(task: Task, folds: Any, split: str, by: Any, random_seed: int) -> Ints:
    if split not in SPLITS:
        raise ValueError(f"split must be one of {SPLITS}.{suggestion(split, SPLITS)}")
    if by is not None and split == "random":
        raise ValueError('by= needs split="blocked" or split="group".')
    if not isinstance(folds, int | np.integer | None):
        if split != "random":
            raise ValueError("Give either folds of your own or a split, not both.")
        return dealing.given(_by_row(task, folds, "folds"))
    if folds is not None and folds < 2:
        raise ValueError(f"Cross-validation needs at least 2 folds, not {folds}.")
    if split == "group":
        if by is None and task.groups is None:
            raise ValueError('split="group" needs by=, the column that holds the groups.')
        groups = _by_row(task, task.groups if by is None else by, "by")
        return dealing.grouped(groups, None if folds is None else int(folds))
    count = int(folds or DEFAULT_FOLDS)
    if split == "blocked":
        return dealing.blocked(_by_row(task, task.order if by is None else by, "by"), count)
    return dealing.random(task.strata[task.scored], count, np.random.default_rng(random_seed))


def _by_row(task: Task, given: Any, argument: str) -> Column:
    """A column of the task's table, or values in its row order, at the rows that are scored."""
    if isinstance(given, str):
        return Table(task.table)[given].take(task.scored)
    if np.shape(given) != task.scored.shape:
        raise ValueError(
            f"{argument} needs a value for each of {len(task.scored):,} rows, "
            f"and has the shape {np.shape(given)}."
        )
    return Column(to_series(given, argument)[task.scored])


def _assemble(title: str, known: pd.DataFrame, held_out: list[HeldOut]) -> CrossValidation:
    stacked = pd.concat([pd.DataFrame(part.columns) for part in held_out])
    position = np.argsort(np.argsort(known["fold"].to_numpy(), kind="stable"))
    predictions = known.assign(**{str(n): stacked[n].to_numpy()[position] for n in stacked})
    summaries = [
        {"size": len(rows), **measures(rows), "converged": part.converged, "seconds": part.seconds}
        for (_, rows), part in zip(predictions.groupby("fold"), held_out, strict=True)
    ]
    by_fold = pd.DataFrame(summaries).dropna(axis="columns").rename_axis("fold")
    scores = pd.Series(measures(predictions), name="score")
    return CrossValidation(title, scores, by_fold, predictions)
