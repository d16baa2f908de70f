# ---
# jupyter:
#   datasets: []
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Terrain: what is behind the wall?
#
# A range sensor sees flat ground and a wall, but not the ground behind the wall. It does see a
# head there, at the height of a standing person. Can that one fact improve the regression?
#
# **The data is simulated**, as it is in Schiegg, Neumann and Kersting (2012). They give neither
# their terrain nor their weights, so ours follow their description.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies.common import baselines, seed
from models import terrain

data = terrain.simulate(seed())
model = terrain.model(data)
model

# %% [markdown]
# ## The hidden ground
#
# This is our version of the paper's Figure 4(b). One GP lets the wall fade slowly into the shadow.
# MLxGP drops to the ground where the head was seen. Its band stays wide further on, where the
# rules allow a second wall.

# %%
fits = {
    "one GP": baselines.one_gp(model).fit(),
    "MLxGP, not told of the head": terrain.model(data.assign(head_height=np.nan)).fit(),
    "MLxGP": model.fit(),
}
hidden = data[data["height"].isna()]
_, panels = plt.subplots(3, figsize=(8, 8), sharex=True, sharey=True, layout="constrained")
for ax, (title, fit) in zip(panels, fits.items(), strict=True):
    fit.plot(ax).set_title(title)
    ax.plot(hidden["depth"], hidden["true_height"], "k+", label="hidden truth")
    ax.plot(terrain.HEAD_DEPTH, 1.75, "k*", markersize=10, label="head")
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))

# %%
unseen = hidden.assign(height=hidden["true_height"])
scores = {
    name: {
        "RMSE in the shadow": mx.scores.rmse(unseen["height"], fit.predict(unseen)["mean"]),
        "NLPD in the shadow": -float(fit.log_density(unseen).mean()),
    }
    for name, fit in fits.items()
}
pd.DataFrame(scores).T.round(2)

# %% [markdown]
# ## Prediction, beside the paper's Table 2
#
# Each visible row is left out in turn, and the model is fitted anew. The paper's figures pool
# these rows with the hidden ones, which we scored above.

# %%
baselines.leave_one_out(model, {"one GP": (0.10, 3.57), "MLxGP": (0.04, 0.22)})

# %% [markdown]
# NLPD depends on the unit of height, so only differences compare. The paper's MLxGP gains 3.35 on
# one GP, and ours about 2 on the visible rows. That gain comes from giving ground and wall their
# own noise, so the mixture with persistence has it too. The head matters only in the shadow. Our
# NRMSE gains less than the paper's, because most of it comes from the rows at the edge of
# the wall, which may belong to either side once they are left out.
#
# ## Beliefs, beside the paper's Table 3
#
# CMLL sums the log probability of the true value of every `expert` atom, so 0 is perfect. The data
# settle every visible place; what is left is the doubt in the shadow. The paper does not list its
# query atoms, so the sizes of the sums do not compare.

# %%
fit = fits["MLxGP"]
atoms = fit.query("expert")
truths = {"expert": atoms["expert"] == atoms["depth"].map(data.set_index("depth")["surface"])}
baselines.cmll(fit, truths, paper=(-14.13, -9.16))
