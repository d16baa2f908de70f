# ---
# jupyter:
#   datasets: [gestures]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Gestures: what is a speaker's hand doing?
#
# This is real motion of the kind that the Kitchen story needs: the height of the right hand of
# people retelling comic strips, tracked by a Kinect (Madeo, Lima and Peres 2013). A specialist of
# theirs labelled each frame with a phase. We use every third frame of three videos.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import size
from models import regimes

frames = loaders.gestures().query("frame % 3 == 0")
frames = frames[frames["seconds"] < size(np.inf, quick=12)].assign(height=lambda f: -f["rhy"])

# %% [markdown]
# ## Rest or gesture, with no labels
#
# Broad priors say that a resting hand moves little and slowly. The one rule says that a phase tends
# to persist, and the `?` in place of its weight asks for that weight to be learned.

# %%
videos = dict(list(frames.groupby("video")))
regimes.gesture(videos["a1"], regimes.LEARNED_PERSISTENCE)

# %%
rows = {}
_, panels = plt.subplots(3, figsize=(8.5, 7.5), layout="constrained")
for ax, (name, video) in zip(panels, videos.items(), strict=True):
    moving = video["phase"] != "Rest"
    learned = regimes.gesture(video, regimes.LEARNED_PERSISTENCE).fit(progressbar=False)
    by_hand = regimes.gesture(video, regimes.PERSISTENCE).fit(progressbar=False)
    rows[name] = {
        "learned weight": float(learned.model.rules.partition("?")[0]),
        "right": regimes.share_right(learned, moving),
        "right with a weight of 4": regimes.share_right(by_hand, moving),
        "right by the commoner label": max(moving.mean(), 1 - moving.mean()),
    }
    learned.plot(ax).set_title(f"Video {name}: shaded where the label is Rest")
    span = {"transform": ax.get_xaxis_transform(), "alpha": 0.12, "lw": 0, "zorder": 0}
    ax.fill_between(video["seconds"], 0, 1, where=~moving, **span)
pd.DataFrame(rows).T.round(3)

# %% [markdown]
# The learned weight does about as well as the hand-set one, so there is nothing to tune.
#
# ## All five phases, from one label a second
#
# Height cannot tell a stroke from its preparation, so we reveal one label in ten as evidence, and
# add rules about the order of the phases. The rules agree with the transitions that are common in
# this data set, which we looked at before writing them. They are soft, because a brief phase can
# fall between two of our frames. The three videos share their experts and their learned weight.

# %%
PHASES = ["Rest", "Preparation", "Stroke", "Hold", "Retraction"]
ORDER = """
    6 expert(Rest, t) => expert(Rest, t+1) v expert(Preparation, t+1)
    6 expert(Rest, t+1) => expert(Rest, t) v expert(Retraction, t)
    6 expert(Preparation, t) => !expert(Retraction, t+1)
    6 expert(Retraction, t) => !expert(Stroke, t+1) ^ !expert(Hold, t+1)
"""
revealed = frames["frame"] % 30 == 0
labels = {"expert": frames.loc[revealed, ["phase", "seconds", "video"]]}
hidden = frames.loc[~revealed, ["video", "seconds", "phase"]]


def scores(beliefs):
    """Accuracy and CMLL on the frames whose label was not revealed."""
    atoms = beliefs.query("expert").merge(hidden)
    truth = atoms["expert"] == atoms["phase"]
    likeliest = atoms.groupby(["video", "seconds"])["probability"].idxmax()
    cmll = mx.scores.cmll(truth[truth], atoms["probability"][truth])
    return {"right": truth[likeliest].mean(), "CMLL a frame": cmll / len(hidden)}


rows = {}
for name, order in {"persistence": "", "persistence and order": ORDER}.items():
    rules = regimes.LEARNED_PERSISTENCE + order
    model = mx.MLxGP(frames, "seconds", "height", PHASES, rules, evidence=labels, group="video")
    fit = model.fit(progressbar=False)
    rows[name, "labels and rules alone"] = scores(fit.model.rules_alone())
    rows[name, "with the height"] = scores(fit)
pd.DataFrame(rows).T.round(3)

# %%
_, (curve, beliefs) = plt.subplots(2, figsize=(8.5, 5.5), sharex=True, layout="constrained")
fit.plot(curve, group="a1")
fit.plot_beliefs("expert", beliefs, group="a1").set_xlim(0, 25)
plt.show()

# %% [markdown]
# The order rules help, with or without the height: they keep the experts from straying to phases
# that look alike. The height makes a few more frames right, but leaves CMLL about where it was,
# because one coordinate says little about which part of a gesture is under way. It is worth
# checking `rules_alone()` in this way, to see how much of a reading comes from the data.
