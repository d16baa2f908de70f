# ---
# jupyter:
#   datasets: []
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Friends-Coffee: does Anna drink coffee?
#
# Bob drinks coffee, and Anna is his friend, so she probably does too. But we can also read the
# water meter of the office kitchen, and for every third day we know who was in.
#
# **The data is simulated**, as it is in Schiegg, Neumann and Kersting (2012). They give neither
# their readings nor their weights. We chose the weight of friendship to give their prior, 0.57.

# %%
import matplotlib.pyplot as plt
import pandas as pd

from case_studies.common import baselines, seed
from models import friends_coffee

model = friends_coffee.model(friends_coffee.simulate(seed=seed()))
model

# %% [markdown]
# One atom, `drinksCoffee(Anna)`, is tied to every day on which she may have been in. These are the
# unknown atoms of the first three days, and the rules that link them.

# %%
model.plot_network(sites=3)
plt.show()

# %% [markdown]
# ## The answer
#
# The rules alone leave Anna in doubt. The meter settles it, either way: little water was used on
# days when only she was in, unless we simulate her as a drinker. The paper's belief falls from
# 0.57 to 0.0.

# %%
fit = model.fit()
drinker = friends_coffee.model(friends_coffee.simulate(anna_drinks=True, seed=seed())).fit()
beliefs = {"rules alone": model.rules_alone(), "with the meter": fit, "were she a drinker": drinker}
answers = {name: each.probability("drinksCoffee(Anna)") for name, each in beliefs.items()}
pd.Series(answers, name="drinksCoffee(Anna)").round(3).to_frame()

# %% [markdown]
# This is our version of the paper's Figure 4(c), with a third panel. The meter shows when Bob was
# in. It says nothing of Anna's days, because she uses no water.

# %%
_, (curve, gate, presence) = plt.subplots(
    3, figsize=(8, 7), height_ratios=[2, 1, 1], sharex=True, layout="constrained"
)
fit.plot(curve)
fit.plot_gate(gate)
fit.plot_beliefs("atWork", presence)
print(fit.explain())

# %% [markdown]
# ## Beliefs, beside the paper's Table 3
#
# CMLL sums the log probability of the true value of every `drinksCoffee` and `atWork` atom, so 0
# is perfect. We gain about as much as the paper does, but end lower: Anna's 20 unrecorded days stay
# at even odds, which costs 13.9. The paper does not list its query atoms.

# %%
truths = {
    "drinksCoffee": fit.query("drinksCoffee")["person"] == "Bob",
    "atWork": fit.query("atWork").merge(friends_coffee.attendance())["present"],
}
baselines.cmll(fit, truths, paper=(-18.20, -2.96))

# %% [markdown]
# ## Prediction, beside the paper's Table 2
#
# Each day is left out in turn, and the model is fitted anew.

# %%
baselines.leave_one_out(model, {"one GP": (0.28, 3.34), "MLxGP": (0.12, 10.11)})

# %% [markdown]
# Here we differ from the paper in both directions. Its MLxGP halves the error of one GP, yet has a
# far worse NLPD. Ours has the better NLPD, and a larger error. Our rules have no persistence, so on
# an unrecorded day that is left out, Bob is as likely in as not. The prediction then has two
# modes, which is right, and a mean between them, which NRMSE punishes.
