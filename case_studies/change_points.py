# ---
# jupyter:
#   datasets: [coal, turing_series]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Change points: when did it change, and how sure are we?
#
# ## Coal-mining disasters
#
# Jarrett (1979) lists the explosions in British coal mines that killed ten or more, from 1851 to
# 1962. We count them by year. Two Poisson experts have a constant rate each, and two hard rules
# allow one change at most. The peer is PELT from ruptures, with a penalty of 3 log n.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import peers, size
from case_studies.common.segmentation_scores import by_annotator, covering, f1
from models import change_points, coal

counts = loaders.coal()
fit = coal.model(counts).fit(progressbar=False)
print(fit.explain())

pelt_years = counts["year"][peers.pelt(counts["disasters"])].tolist()
print("\nPELT starts a new stretch in", *pelt_years)
_, (curve, gate) = plt.subplots(
    2, figsize=(8, 5.5), height_ratios=[2, 1], sharex=True, layout="constrained"
)
fit.plot(curve).vlines(pelt_years, 0, counts["disasters"].max(), "k", linestyles="dashed")
curve.set_title("The dashed line is PELT's change")
fit.plot_gate(gate)
fit.change_points()

# %% [markdown]
# PELT gives one year, at the early end of our interval. The counts leave about a decade in doubt.
#
# Was it a step at all? `log_evidence` compares accounts of the same data, and higher is better.

# %%
level, trend = mx.Expert(amplitude=0), mx.Expert(amplitude=0, linear=["year"])
accounts = {
    "one constant rate": {"Rate": level},
    "a steady decline": {"Rate": trend},
    "a smooth curve": {"Rate": mx.Expert()},
    "two rates that may alternate": {"High": level, "Low": level},
}
fits = {
    name: mx.MLxGP(counts, "year", "disasters", experts, likelihood="poisson").fit(
        progressbar=False
    )
    for name, experts in accounts.items()
}
fits["one step"] = fit
pd.Series({name: each.log_evidence for name, each in fits.items()}).round(1).to_frame(
    "log evidence"
)

# %% [markdown]
# The rate certainly fell. The step is the likeliest of these accounts, but a smooth curve is not
# far behind, so the counts alone do not show that the fall was sudden.
#
# ## An unknown number of changes
#
# Five people marked the changes in each series of the Turing Change Point Dataset (van den Burg and
# Williams 2020). We use 16 series, of which the three called `quality_control` are simulated.
# `models/change_points.py` makes each stretch a straight line, and lets no stretch come back. Its
# settings were chosen on these series, and PELT's were not.

# %%
turing = loaders.turing_series()
series = dict(list(turing.series.groupby("series")))
names = size(list(series), quick=["nile", "gdp_iran"])

scores = {}
figure, panels = plt.subplots(len(names) // 2, 2, figsize=(9, size(14, 2)), layout="constrained")
figure.suptitle("Changes by MLxGP (blue, above), people (grey, middle) and PELT (orange, below)")
for ax, name in zip(panels.flat, names, strict=True):
    rows = series[name]
    marked = by_annotator(turing.annotations[turing.annotations["series"] == name])
    ours = change_points.model(rows, "t", "y").fit(progressbar=False).change_points()["at"].tolist()
    pelt = peers.pelt(rows["y"])
    for method, found in {"no change": [], "PELT": pelt, "MLxGP": ours}.items():
        scores[name, method] = {
            "covering": covering(marked, found, len(rows)),
            "F1": f1(marked, found),
        }

    ax.plot(rows["t"], rows["y"], "k", lw=0.6)
    ax.set(title=name, yticks=[])
    marks = {"C1": pelt, "0.6": sorted(set().union(*marked)), "C0": ours}
    for k, (colour, changes) in enumerate(marks.items()):
        ax.vlines(changes, k / 3, (k + 1) / 3, colour, transform=ax.get_xaxis_transform())

# %% [markdown]
# Covering is the overlap of the stretches with people's, and F1 counts changes that are within five
# rows of a mark. Both are means over the series, and 1 is perfect.

# %%
pd.DataFrame(scores).T.groupby(level=1, sort=False).mean().round(3)

# %% [markdown]
# PELT looks for steps in the mean, so it cuts a steady trend into stairs. Straight stretches follow
# the trend, and change where it bends. PELT is far quicker, and ruptures has other costs, for
# lines among them, which we did not try.
