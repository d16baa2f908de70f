# ---
# jupyter:
#   datasets: [occupancy]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Office: is anyone in?
#
# Candanedo and Feldheim (2016) recorded temperature, humidity, light and carbon dioxide in one
# office, each minute, and noted when it was occupied. We use those labels only to score. The model
# learns from six days of the sensors and a calendar, and then reads the following week.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import peers, size
from models import office

recordings = office.recordings(loaders.occupancy().iloc[:: size(1, quick=50)])
training, next_week = recordings["training"], recordings["test2"]
print(office.RULES)

# %% [markdown]
# `closed` is a Boolean column, true at night and at weekends. The first rule is hard, and is all
# that tells the two experts apart. Each expert has a Gaussian process for each sensor.

# %%
fit = office.model(training).fit(progressbar=False)
fit.plot()
print(fit.explain())

# %% [markdown]
# ## The following week
#
# `apply` reads a new recording under the same rules, and learns nothing from it. Its `assignments`
# use the whole week. `filtered` uses only the readings so far, as a thermostat would have to.

# %%
later = fit.apply(next_week)
hmm = peers.hmm_with_closed_hours(training, office.SENSORS, "full")
readings = {
    "MLxGP": later.assignments.sel(expert="Occupied"),
    "MLxGP, filtered": later.filtered.sel(expert="Occupied"),
    "hmmlearn": hmm(next_week),
}
_, panels = plt.subplots(3, figsize=(8.5, 5), sharex=True, layout="constrained")
for ax, (name, occupied) in zip(panels, readings.items(), strict=True):
    ax.fill_between(next_week["date"], next_week["Occupancy"], color="0.8", lw=0, step="mid")
    ax.plot(next_week["date"], occupied, lw=0.8)
    right = ((occupied > 0.5) == next_week["Occupancy"].to_numpy()).mean()
    ax.set(title=f"{name}: {right:.1%} right. Grey is the truth.", ylabel="P(occupied)")

# %% [markdown]
# ## Beside hmmlearn
#
# The peer is a Gaussian hidden Markov model, the likeliest of five starts. hmmlearn has no rules,
# so we subclass it to keep the room empty in the same hours. The table has the share of minutes
# that each gets right. `test` is two days before the training days, and `test2` the week after.


# %%
def reader(fit):
    return lambda recording: fit.apply(recording).assignments.sel(expert="Occupied").to_numpy()


def fitted(expert, **options):
    experts = {"Empty": expert, "Occupied": expert}
    model = mx.MLxGP(training, "date", office.SENSORS, experts, office.RULES, **options)
    return model.fit(progressbar=False)


methods = {
    "the calendar alone": lambda recording: ~recording["closed"],
    "hmmlearn, diagonal covariance": peers.hmm_with_closed_hours(training, office.SENSORS),
    "hmmlearn, full covariance": hmm,
    "MLxGP, as above": reader(fit),
    "MLxGP, levels=False": reader(fitted(mx.Expert(), levels=False)),
    "MLxGP, plain experts": reader(fitted(mx.Expert(amplitude=0))),
    "hmmlearn, light alone": peers.hmm_with_closed_hours(training, ["Light"]),
    "MLxGP, light alone": reader(office.model(training, ["Light"]).fit(progressbar=False)),
}
right = {
    name: {key: ((method(r) > 0.5) == r["Occupancy"]).mean() for key, r in recordings.items()}
    for name, method in methods.items()
}
pd.DataFrame(right).T.round(3)

# %% [markdown]
# With four sensors, MLxGP is about level with the diagonal hidden Markov model, which is what its
# plain experts amount to. In the week after, full covariance does better. `levels=False` lets the
# regimes' levels overlap, which helps on one recording and hurts on the other.
#
# Both libraries do best from the light alone, because the air stays warm and stale long after
# people leave. With no labels, a model cannot know which sensor answers our question.
#
# The defaults for several outputs were developed with this data in view, so these are not the
# figures of an unseen test.
