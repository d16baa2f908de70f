# ---
# jupyter:
#   datasets: [nations]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Nations: which countries are communist, from two examples?
#
# Rummel's Dimensionality of Nations, as binarised by Kemp et al. (2006), describes 14 countries.
# Xu, Kersting and Tresp (2009) label one communist country and one other, and predict the rest
# from the attributes and two relations: R1, `conferences`, and R2, `timesinceally`.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import size
from models import nations

data = loaders.nations()
communist = nations.communist(data)
model = nations.model(data, known=["Poland", "India"], structure="paper")
model

# %%
predicted = model.fit().predict("communist")["probability"].sel(communist=True).to_series()
predicted = predicted.sort_values()
_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
for truth, style in {True: "D", False: "o"}.items():
    shown = communist[predicted.index] == truth
    ax.plot(predicted[shown], np.flatnonzero(shown), style, label=f"communist: {truth}")
ax.set_yticks(range(len(predicted)), predicted.index)
ax.set(xlabel="probability of communist", title="Told only about Poland and India")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# Two labels cannot make the model sure of anything, but they can order the countries.
#
# ## Beside the paper's Table 1
#
# The paper averages the AUC over 10 random training pairs. There are only 40, so we use them all.
# Two attributes, `blocmembership0` and `constitutional0`, each reproduce the label. The paper drops
# only the label itself, so its figures include them. We run with and without them.

# %%
RELATIONS = {
    "no relation": [],
    "R1": ["conferences"],
    "R2": ["timesinceally"],
    "R1+R2": ["conferences", "timesinceally"],
}


def mean_auc(relations, **options):
    """Over the training pairs: the AUC on the 12 other countries."""
    aucs = []
    for pair in nations.training_pairs(data)[: size(40, quick=1)]:
        fit = nations.model(data, pair, relations, **options).fit(progressbar=False)
        rest = communist.drop(list(pair))
        probability = fit.predict("communist", rest.index)["probability"].sel(communist=True)
        aucs.append(mx.scores.auc(rest, probability))
    return np.mean(aucs)


variants = {
    "paper's model, with the leaks": {"structure": "paper", "leaks": True},
    "paper's model, without": {"structure": "paper"},
    "our default, with the leaks": {"structure": "auto", "leaks": True},
    "our default, without": {"structure": "auto"},
}
table = {
    name: [mean_auc(relations, **options) for relations in RELATIONS.values()]
    for name, options in variants.items()
}
table["Table 1, MRGP"] = [np.nan, 0.8370, 0.8259, 0.8556]
table["Table 1, XGP"] = [np.nan, 0.8296, 0.8296, np.nan]
pd.DataFrame(table, list(RELATIONS)).T.round(3).astype(object).fillna("")

# %% [markdown]
# We do not reproduce the paper's main finding, that two relations beat one. With both, the paper's
# model falls about 0.05 short of Table 1 with the leaking attributes, and 0.09 without them. R2
# helps a little, but R1 hurts: a conference joins two countries about as often across the divide
# (14 of 40 pairs) as within a side (19 of 51). Two labels cannot teach the model to ignore it, so
# it keeps the weight that its prior gives it. Our default gives a relation less weight while the
# labels are few, so R1 costs it about 0.01, and with both relations it passes Table 1 on the
# paper's own attributes.
#
# The paper's own gain is 0.02, and its variance of 0.03 over 10 runs is a standard error of 0.05.
# The leaking attributes alone add about 0.05.
