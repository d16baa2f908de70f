# ---
# jupyter:
#   datasets: [filmtrust]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # FilmTrust: does knowing whom people trust predict their ratings?
#
# Figure 1 of Xu, Kersting and Tresp (2009) is a social recommender: people rate films and know each
# other. The paper has no experiment on one. FilmTrust (Guo, Zhang and Yorke-Smith 2013) is such a
# site: 1,508 users give 35,497 ratings of 0.5 to 4 stars, and make 1,853 statements of trust.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import seed, size

data = loaders.filmtrust()
last_user = size(np.inf, quick=60)
ratings = data.ratings[data.ratings["user_id"] < last_user]
trust = data.trust[data.trust.max(axis="columns") < last_user]

entities = {
    "user": pd.DataFrame(index=np.union1d(ratings["user_id"], trust)),
    "film": pd.DataFrame(index=np.unique(ratings["item_id"])),
}
rates = mx.Relation(ratings, between={"user_id": "user", "item_id": "film"}, value="rating")
trusts = mx.Relation(trust, between={"truster": "user", "trustee": "user"}, directed=True)
models = {
    "ratings alone": mx.MRGP(entities, {"rates": rates}),
    "with trust": mx.MRGP(entities, {"rates": rates, "trusts": trusts}),
}
models["with trust"]

# %% [markdown]
# ## What trust adds
#
# Both models are scored on the same five folds. Trust should matter most for people who have rated
# little and have a link, so we look at them apart.

# %%
options = {"folds": size(5, quick=2), "random_seed": seed(), "progressbar": False}
held_out = {name: mx.cross_validate(model, **options) for name, model in models.items()}

users = held_out["with trust"].predictions["user_id"]
few = users.map(users.value_counts()) <= 5
groups = {
    "all users": users.notna(),
    "at most 5 ratings": few,
    "at most 5 ratings, and a link": few & users.isin(np.unique(trust)),
}
errors = pd.DataFrame(
    {name: cv.predictions["mean"] - cv.predictions["observed"] for name, cv in held_out.items()}
)
table = {}
for name, rows in groups.items():
    squared = errors[rows] ** 2
    rmse = np.sqrt(squared.mean()).add_prefix("RMSE, ")
    gain = (squared["ratings alone"] - squared["with trust"]) / rmse.sum()
    table[name] = {"ratings": rows.sum(), **rmse, "gain": gain.mean(), "its error": gain.sem()}
pd.DataFrame.from_dict(table, orient="index").round(4)

# %% [markdown]
# `gain` is the fall in RMSE, in stars, beside its standard error. Over all users, trust adds
# nothing. For those with few ratings it adds less than 0.01 stars, which is at the edge of what
# this data can show. The model finds the same: it gives the kernels from trust next to none of the
# variance.

# %%
fit = models["with trust"].fit(progressbar=False)
fit.plot_variance()
plt.show()

# %% [markdown]
# ## Recommendations
#
# The best films that each of three users has not rated. The likelihood is Gaussian, so a predicted
# mean can pass the top of the scale.

# %%
fit.top(k=3, ids=ratings["user_id"].unique()[:3]).round(2)
