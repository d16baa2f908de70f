# ---
# jupyter:
#   datasets: [filmtrust]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # EM against MCMC: what does the fast path miss?
#
# `fit()` searches for the best hyperparameters. `sample()` draws from the whole posterior of the
# same model, and takes far longer. `mx.compare` sets them side by side, and says where the fit is
# too sure. Run times are the only numbers here that the seed does not fix.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import seed, size
from models import motorcycle

sampling = size({}, quick={"draws": 20, "tune": 20, "chains": 2, "cores": 1})
sampling |= {"random_seed": seed(), "progressbar": False, "quiet": True}

# %% [markdown]
# ## MLxGP, on the motorcycle data
#
# Every fifth reading is hidden from both methods, and used to score them.

# %%
whole = motorcycle.model()
hidden = np.arange(len(whole.data)) % 5 == 4
model = whole.with_rows_hidden(hidden)
em, mcmc = model.fit(), model.sample(**sampling)
comparison = mx.compare(em, mcmc, new=whole.data[hidden])
comparison

# %%
comparison.plot()
_, (top, bottom) = plt.subplots(2, figsize=(8, 4.5), sharex=True, layout="constrained")
em.plot_beliefs("expert", top).set_title("EM")
mcmc.plot_beliefs("expert", bottom).set_title("MCMC")
pd.concat({"EM": em.change_points(), "MCMC": mcmc.change_points()})

# %% [markdown]
# The two predict about equally well, and agree on when the impact begins. Both are unsure when it
# ends, and in much the same way. The fit only approximates the posterior near its best
# explanations, though, so sample before you quote a doubtful boundary.
#
# ## MRGP, on a corner of FilmTrust
#
# Forty random users of FilmTrust (Guo, Zhang and Yorke-Smith 2013) and the 20 films that are rated
# most. A film is liked if it got at least 3.5 stars of 4. Every fifth rating is held out.

# %%
ratings = loaders.filmtrust().ratings
ratings = ratings[ratings["item_id"].isin(ratings["item_id"].value_counts().index[:20])]
users = np.random.default_rng(seed()).choice(ratings["user_id"].unique(), 40, replace=False)
ratings = ratings[ratings["user_id"].isin(users)].assign(value=lambda r: r["rating"] >= 3.5)
held_out = ratings.iloc[4::5]

between = {"user_id": "user", "item_id": "film"}
model = mx.MRGP(
    {kind: pd.DataFrame(index=ratings[column].unique()) for column, kind in between.items()},
    {"likes": mx.Relation(ratings.drop(held_out.index), between, value="value")},
    structure="paper",
    # With no attributes, a profile and a role explain the same thing, so we hold the roles small.
    priors={"likes_user_likes_role": 0.1, "likes_film_likes_role": 0.1},
)
comparison = mx.compare(model.fit(), model.sample(**sampling), new={"likes": held_out})
comparison

# %%
comparison.plot()
plt.show()

# %% [markdown]
# Here the fast path loses next to nothing: its probabilities are about 0.01 from MCMC's on average.
# Its latents are a little too sure, as it does not count the doubt about the hyperparameters.
