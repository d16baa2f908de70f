# ---
# jupyter:
#   datasets: [kinship]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Kinship: what does one person call another?
#
# Denham (1973) asked 104 Alyawarra people of central Australia which kinship term they use for each
# of the others. Each of the 25 terms is a relation. We learn from four fifths of the answers, and
# predict a tenth, in the split of Dettmers et al. (2018).

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import size

triples = loaders.kinship()
terms = triples["relation"].value_counts().index[: size(25, quick=3)]
people = pd.Index(triples["head"].unique()[: size(104, quick=30)])
triples = triples[
    triples["relation"].isin(terms) & triples[["head", "tail"]].isin(set(people)).all(axis=1)
]
train = triples[triples["split"] == "train"]

fit = mx.MRGP.from_triples(train).fit(progressbar=False)

# %% [markdown]
# ## What the model relies on
#
# We told it nothing about kinship. These are the sources of its latent for the commonest term.

# %%
fit.plot_variance(terms[0])
plt.show()

# %% [markdown]
# ## Beside logistic regression
#
# The baseline predicts each term from the pair's other terms, and from the term that comes back.
# Every method gives an array of scores, by term, speaker and the person spoken of.


# %%
def as_array(rows):
    array = np.zeros((len(terms), len(people), len(people)), bool)
    heads, tails = people.get_indexer(rows["head"]), people.get_indexer(rows["tail"])
    array[terms.get_indexer(rows["relation"]), heads, tails] = True
    return array


def logistic_regression(known, term):
    features = np.concatenate([np.delete(known, term, axis=0), known.transpose(0, 2, 1)])
    features = features.reshape(len(features), -1).T
    return LogisticRegression().fit(features, known[term].ravel()).decision_function(features)


known, true = as_array(train), as_array(triples)
pairs = pd.MultiIndex.from_product([people, people], names=["head", "tail"]).to_frame(index=False)
scores = {
    "logistic regression": [logistic_regression(known, term) for term in range(len(terms))],
    "MRGP": [fit.predict(term, pairs)["probability"] for term in terms],
}

# %% [markdown]
# Each test answer is ranked twice: among the people of whom the speaker does not use that term, and
# among those who do not use it of that person. Ties share their ranks. MRR is the mean of 1 / rank.


# %%
def ranks(score):
    for term, head, tail in np.argwhere(as_array(triples[triples["split"] == "test"])):
        own = score[term, head, tail]
        for line in np.s_[term, head, :], np.s_[term, :, tail]:
            rivals = score[line][~true[line]]
            yield 1 + (rivals > own).sum() + (rivals == own).sum() / 2


found = pd.DataFrame({name: ranks(np.reshape(each, true.shape)) for name, each in scores.items()})
hits = pd.DataFrame({k: (found <= k).mean() for k in range(1, 11)}).T
hits.plot(marker="o", xlabel="k", ylabel="share of answers ranked k or better", figsize=(6, 3.5))
pd.DataFrame(
    {"MRR": (1 / found).mean(), "hits at 1": hits.loc[1], "hits at 10": hits.loc[10]}
).round(3)

# %% [markdown]
# The reverse term says a good deal, and both methods use it. MRGP also follows paths through other
# people, and puts the right person first far more often. Dettmers et al. report an MRR of 0.83 for
# their neural model, ConvE, which we did not run. They warn that reverse terms make this data easy.
# MRGP's defaults were developed with it in view, so our figure is not that of an unseen test.
