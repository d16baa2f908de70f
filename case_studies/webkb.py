# ---
# jupyter:
#   datasets: [webkb]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # WebKB: do hyperlinks tell what a page is?
#
# The CMU WebKB project classified the pages of four computer science departments (Craven et al.
# 1998). Xu, Kersting and Tresp (2009) label 10% of a university's pages, and predict which of the
# rest are of the class "other", from their words and their directed links.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import seed, size
from models import webkb

data = loaders.webkb()
rng = np.random.default_rng(seed())

# %% [markdown]
# ## Beside the paper's figures
#
# Each cell is the mean and standard deviation of the AUC over 20 random training sets.

# %%
VARIANTS = {
    "paper's model, words alone": {"structure": "paper", "links": False},
    "paper's model": {"structure": "paper"},
    "our default, words alone": {"links": False},
    "our default": {},
}
runs = []
for university in size(["cornell", "washington"], quick=["cornell"]):
    other = webkb.other(data, university)
    for _ in range(size(20, quick=1)):
        known = other.sample(frac=0.1, random_state=rng).index
        rest = other.drop(known)
        for name, options in VARIANTS.items():
            fit = webkb.model(data, university, known, **options).fit(progressbar=False)
            probability = fit.predict("other", rest.index)["probability"].sel(other=True)
            runs.append({"model": name, "at": university, "AUC": mx.scores.auc(rest, probability)})

table = pd.DataFrame(runs).pivot_table(
    "AUC", "model", "at", lambda auc: f"{auc.mean():.3f} ± {auc.std(ddof=0):.3f}", sort=False
)
table.loc["the paper, MRGP"] = {"cornell": "0.934 ± 0.037", "washington": "0.923 ± 0.02"}
table.loc["the paper, XGP"] = {"cornell": "0.917 ± 0.022", "washington": "0.923 ± 0.016"}
table.rename_axis(index=None, columns=None)

# %% [markdown]
# Links add much to words, under either model. The paper's model is about 0.02 below the paper's
# figures, but the data is not quite the same: the paper uses the 9,998 links and the features of
# Silva, Chu and Ghahramani (2007), and our 10,493 links and word counts are extracted anew from the
# pages. Our default is about 0.02 above them. It also asks how many links a page has, and what the
# pages at their other ends are about.
#
# ## What the model uses
#
# This is the last fit of our default. Its sources are named by the end of the link that the page
# is at: `source` for the links that it holds, and `target` for those that point to it.

# %%
fit.plot_variance("other")
fit.plot_calibration("other", rest.rename("value").to_frame())
plt.show()
