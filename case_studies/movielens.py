# ---
# jupyter:
#   datasets: [movielens]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # MovieLens: who will like which film?
#
# MovieLens 100K is by GroupLens (Harper and Konstan 2015). As in Xu, Kersting and Tresp (2009), a
# user *likes* a film that they rate above their own mean. Users have an age, a gender and an
# occupation, and films a year and genres.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import seed, size
from models import movielens

data = loaders.movielens()
ratings = movielens.likes(data)
STRUCTURES = {"paper's model": "paper", "our default": "auto"}


def fit_and_score(known, unknown, structure):
    """The fit on the `known` ratings, and its AUC on the `unknown` ones."""
    fit = movielens.model(data, known, unknown, structure).fit(progressbar=False)
    return fit, mx.scores.auc(unknown["liked"], fit.predict("likes", unknown)["probability"])


# %% [markdown]
# ## Beside the paper's Table 2
#
# The paper takes one subset of 100 users and 50 films, with 1,061 ratings, and splits it 30 times.
# It does not say which subset, so each of our 30 runs draws a new one of about that size, from the
# films with at least 100 ratings.

# %%
SHARES = {"90%": 0.9, "80%": 0.8, "70%": 0.7, "60%": 0.6}
rng, runs = np.random.default_rng(seed()), []
for _ in range(size(30, quick=1)):
    subset = movielens.subset(ratings, seed=rng.integers(2**32))
    for column, share in SHARES.items():
        known = subset.sample(frac=share, random_state=rng)
        for name, structure in STRUCTURES.items():
            _, auc = fit_and_score(known, subset.drop(known.index), structure)
            runs.append({"model": name, "known": column, "AUC": auc})

table = pd.DataFrame(runs).pivot_table("AUC", "model", "known", sort=False)
table.loc["Table 2, MRGP"] = [0.6503, 0.6272, 0.6298, 0.6236]
table.loc["Table 2, IHRM"] = [0.6402, 0.5681, 0.5411, 0.5305]
table.round(3).rename_axis(index=None)

# %% [markdown]
# The paper's model scores 0.03 to 0.06 above Table 2. The subsets differ, so that need not be a
# better fit: ours are of popular films, and the paper's is a single draw. With so few ratings there
# is little to learn about tastes, and our default adds next to nothing.
#
# ## All 100,000 ratings
#
# The paper's model adds a user's value to a film's, so every user gets the same ranking of films.
# Our default also learns factors through which users and films interact. Every fifth rating is
# held out.

# %%
everything = size(ratings, quick=movielens.subset(ratings))
unknown = everything.iloc[4::5]
known = everything.drop(unknown.index)
results = {name: fit_and_score(known, unknown, each) for name, each in STRUCTURES.items()}
pd.Series({name: auc for name, (_, auc) in results.items()}, name="AUC").round(3).to_frame()

# %%
fit, _ = results["our default"]
fit.plot_variance("likes")
fit.plot_calibration("likes", unknown)
plt.show()

# %%
best = fit.top("likes", k=3, ids=known["user_id"].unique()[:3])
best.merge(data.movies[["movie_id", "title"]]).round(2)
