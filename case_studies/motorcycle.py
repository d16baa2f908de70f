# ---
# jupyter:
#   datasets: []
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Motorcycle: when does a crash begin and end?
#
# Silverman (1985) gives 133 readings of head acceleration in a staged crash. Schiegg, Neumann and
# Kersting (2012) split them into riding, impact, and what comes after. We tell the model only that
# these phases come in order.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies.common import baselines, size
from models import motorcycle

model = motorcycle.model()
model

# %%
fit = model.fit()
print(fit.explain())

# %% [markdown]
# ## The rules give the experts their meaning
#
# This is our version of the paper's Figure 4(d). There, as here, the experts of a mixture without
# rules stand for nothing in particular, and those of MLxGP are the three phases. One GP has one
# level of noise, so its band is far too wide before the impact. The mixture without rules is
# drawn with the paper's gating GPs.

# %%
fits = {
    "One GP": baselines.one_gp(model).fit(),
    "A mixture without rules": baselines.without_rules(model).fit(method="paper"),
    "MLxGP": fit,
}
_, panels = plt.subplots(3, figsize=(8, 8), sharex=True, sharey=True, layout="constrained")
for ax, (title, each) in zip(panels, fits.items(), strict=True):
    each.plot(ax).set_title(title)

# %% [markdown]
# The rules alone know the order of the phases, but not when they change.

# %%
_, (before, after) = plt.subplots(2, figsize=(8, 4.5), sharex=True, layout="constrained")
fit.plot_beliefs("expert", before, rules_alone=True).set_title("The rules alone")
fit.plot_beliefs("expert", after).set_title("With the data")
plt.show()

# %% [markdown]
# ## Prediction, beside the paper's Table 2
#
# Each row is left out in turn, and the model is fitted anew. Lower NRMSE and NLPD are better;
# `coverage` is that of the 95% interval.

# %%
paper = {"one GP": (0.08, 4.58), "mixture without rules": (0.10, 4.62), "MLxGP": (0.08, 4.28)}
baselines.leave_one_out(model, paper)

# %% [markdown]
# The gain over one GP is in NLPD, not in the error of the mean: the phases differ most in their
# noise. Persistence alone predicts about as well as the order rules, which add the names.
#
# Our NRMSE is about 0.03 above the paper's for one GP and MLxGP alike, although the NLPD of one GP
# agrees. The paper does not define its NRMSE, and ours divides by the range of the data. Our
# mixture without rules is scored with no gate at all, where the paper's has Tresp's gating GPs.
#
# ## With soft evidence, as in the paper
#
# The paper also gives every reading a first guess at its phase, but does not print it. Our guess
# is model-labelled, from the look of the curve: the impact lasts from 14 ms to 35 ms, with
# probability 0.6 at each time.

# %%
guided = motorcycle.model(with_soft_evidence=True)
guided_fit = guided.fit()
pd.concat({"order rules": fit.change_points(), "and soft evidence": guided_fit.change_points()})

# %%
mx.cross_validate(guided, folds=size(np.arange(len(model.data)), 2), progressbar=False).scores

# %% [markdown]
# Mild evidence at every time adds up: it moves the end of the impact to the guess. That predicts
# a little worse than the order rules alone, and about as well as the paper's MLxGP.
#
# ## Beliefs, beside the paper's Table 3
#
# The phases have no true labels, so CMLL can only be scored against the guess. It then measures
# agreement with the evidence and not accuracy. The paper's two values are near zero, and ours are
# not, because our evidence leaves the times next to each boundary in doubt.

# %%
atoms = guided_fit.query("expert")
guess = motorcycle.soft_evidence(model.data)["expert"].set_index("site")["expert"]
truths = {"expert": atoms["expert"] == atoms["times"].map(guess)}
baselines.cmll(guided_fit, truths, paper=(-0.01, -0.01))
