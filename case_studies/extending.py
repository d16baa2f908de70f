# ---
# jupyter:
#   datasets: []
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Extending a model: can my own priors and data join in?
#
# `build()` adds an MLxGP to a PyMC model, and `pm.sample()` draws from the whole. We add two things
# to the simulated Friends-Coffee story: a prior that ties the experts' noise together, and a second
# kind of data. The water meter cannot tell when Anna was in, because she drinks no coffee. But she
# sends more e-mails from the office, at rates that we do not know.

# %%
import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import mlxgp_pymc as mx
from case_studies.common import seed, size
from models import friends_coffee

data = friends_coffee.simulate(seed=seed())
anna = friends_coffee.attendance().query("person == 'Anna' and not recorded")
emails = np.random.default_rng(seed()).poisson(np.where(anna["present"], 12, 2))

# %% [markdown]
# An expert's prior may depend on a variable of the surrounding model. Every unknown atom is an
# entry of the variable `atoms`, and can be used like any other tensor.

# %%
with pm.Model(coords={"unrecorded_day": anna["day"]}) as extended:
    log_noise = pm.Normal("typical_log_noise", -1, 1)
    experts = {
        "Coffee": mx.Expert(mean=pm.Normal.dist(5, 2), noise=pm.LogNormal.dist(log_noise, 0.5)),
        "NoCoffee": mx.Expert(mean=pm.Normal.dist(1, 1), noise=pm.LogNormal.dist(log_noise, 0.5)),
    }
    model = friends_coffee.model(data, experts)
    model.build()

    names = pd.Index(extended.coords["atom"])
    at_work = extended["atoms"][names.get_indexer([f"atWork(Anna, {day})" for day in anna["day"]])]
    away_rate = pm.LogNormal("away_rate", np.log(3), 0.7)
    office_rate = pm.LogNormal("office_rate", np.log(10), 0.7)
    rate = pm.math.switch(at_work, office_rate, away_rate)
    pm.Poisson("emails", rate, observed=emails, dims="unrecorded_day")

    # PyMC's checks divide by zero on an atom that is certain. `result_from` runs its own.
    length = size({"chains": 4}, quick={"draws": 30, "tune": 30, "chains": 2})
    idata = pm.sample(**length, random_seed=seed(), quiet=True, compute_convergence_checks=False)

ours = ["typical_log_noise", "Coffee_noise", "NoCoffee_noise", "away_rate", "office_rate"]
az.summary(idata, var_names=ours).drop(columns=["mcse_mean", "mcse_sd"])

# %% [markdown]
# The simulation used noise of 0.5 and 0.25, and rates of 2 and 12.
#
# `result_from` turns the draws into an ordinary result, so every question still works. The e-mails
# now show Anna's absences, though they take one quiet day in the office for another. Her habit is
# still read from the meter.

# %%
result, plain = model.result_from(idata), friends_coffee.model(data).fit()
_, (before, after) = plt.subplots(2, figsize=(8, 4.5), sharex=True, layout="constrained")
plain.plot_beliefs("atWork", before).set_title("From the meter")
result.plot_beliefs("atWork", after).set_title("From the meter and the e-mails")

for name, each in {"meter": plain, "meter and e-mails": result}.items():
    days = each.query("atWork").merge(anna)
    cmll = mx.scores.cmll(days["present"], days["probability"])
    drinks = each.probability("drinksCoffee(Anna)")
    print(f"{name}: CMLL of Anna's days {cmll:.2f}; drinksCoffee(Anna) {drinks:.2f}")
