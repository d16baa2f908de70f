# ---
# jupyter:
#   datasets: []
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Kitchen: what is being carried?
#
# Someone sets a table with a plate, a knife and a cup. We see only the height of their right hand.
# The rules are Table 1 of Schiegg, Neumann and Kersting (2012), and the evidence is that plate and
# cup are kept in the cupboard, and that the plate is carried first.
#
# **The motion is simulated.** The paper uses a recording from the TUM Kitchen data set, which is
# not available to us. Our numbers show that the method works, and do not reproduce the paper's.

# %%
import matplotlib.pyplot as plt

from case_studies.common import baselines, seed
from models import kitchen

data = kitchen.simulate(seed=seed())
model = kitchen.model(data)
model

# %% [markdown]
# We depart from Table 1 in one place: "only one object is carried at once" is hard. With the
# printed weight of 10, carrying both cupboard objects scores as well as carrying one.

# %%
fit = model.fit()
_, (curve, gate) = plt.subplots(
    2, figsize=(8, 5.5), height_ratios=[2, 1], sharex=True, layout="constrained"
)
fit.plot(curve)
fit.plot_gate(gate)
plt.show()

# %% [markdown]
# ## The reading
#
# This is our version of the paper's Figure 4(a). As there, the rules alone cannot decide what
# follows the plate: knife and cup are about equally likely at every time. With the motion, the
# reading is plate, knife, cup. Plate and cup move alike, so it is the rules that tell them apart:
# the plate is already on the table.

# %%
_, (before, after) = plt.subplots(2, figsize=(8, 4.5), sharex=True, layout="constrained")
fit.plot_beliefs("segment", before, rules_alone=True).set_title("The rules alone")
fit.plot_beliefs("segment", after).set_title("With the motion")

segments = fit.query("segment")
reading = segments.pivot(index="time", columns="object", values="probability").idxmax(axis=1)
print("Carried, in order:", ", ".join(reading.unique()))
print(f"Right at {(reading == data['carried']).mean():.0%} of the times.")

# %%
print(fit.explain())

# %% [markdown]
# ## Beliefs, beside the paper's Table 3
#
# CMLL sums the log probability of the true value of every `segment` atom, so 0 is perfect.

# %%
truths = {"segment": segments["object"] == segments["time"].map(data["carried"])}
baselines.cmll(fit, truths, paper=(-57.81, -1.07))

# %% [markdown]
# The data close nearly all of the gap, here as in the paper. The sizes differ because a sum grows
# with the number of atoms, which the paper does not give, and because our two kinds of trip are
# cleanly apart.
#
# ## Prediction, beside the paper's Table 2
#
# Each row is left out in turn, and the model is fitted anew.

# %%
baselines.leave_one_out(model, {"one GP": (0.04, 5.88), "MLxGP": (0.05, 5.77)})

# %% [markdown]
# NLPD depends on the unit of height, so only differences compare. The paper's MLxGP gains 0.11 on
# one GP. Ours gains more, because the simulated hand jumps between trips, and one GP has to smooth
# over the jumps. Persistence alone predicts at least as well: the other rules add the reading.
