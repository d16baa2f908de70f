# ---
# jupyter:
#   datasets: [cora]
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Citations: can rules be the prior of my own PyMC model?
#
# Cora (McCallum et al. 2000; Sen et al. 2008) has machine-learning papers with their words and
# citations. We take two of its topics, rule learning and case-based reasoning, and reveal the topic
# of 40 papers. What are the others about, and how strongly do citations keep to a topic?
#
# The model of the words is ordinary PyMC. One line of Markov logic adds the citations.

# %%
import arviz as az
import matplotlib.pyplot as plt
import pandas as pd
import pymc as pm
from sklearn.naive_bayes import BernoulliNB

import mlxgp_pymc as mx
from case_studies import loaders
from case_studies.common import seed, size

cora = loaders.cora()
topic = cora.papers.set_index("paper_id")["label"]
truth = topic[topic.isin(["Rule_Learning", "Case_Based"])].iloc[:: size(1, 4)] == "Rule_Learning"
known = truth.sample(40, random_state=seed())
citations = cora.citations[cora.citations.isin(set(truth.index)).all(axis="columns")]
words = pd.crosstab(cora.words["paper_id"], cora.words["word_id"]).loc[truth.index]
words = words[words.sum().nlargest(50).index]
print(f"{len(truth)} papers, {len(citations)} citations, and the {words.shape[1]} commonest words")

# %% [markdown]
# `build` gives each predicate as a tensor of zeros and ones. The rule's weight is a random variable
# like any other, with a prior that does not say whether citations follow the topic or avoid it.

# %%
kb = mx.KnowledgeBase(f"""
    paper = {{{", ".join(truth.index.astype(str))}}}
    *Cites(paper, paper)
    OnRules(paper)
    1 Cites(p, q) => (OnRules(p) <=> OnRules(q))
""")
evidence = {"Cites": citations, "OnRules": known.reset_index(name="probability")}

with pm.Model(coords={"topic": ["cases", "rules"], "word": words.columns}):
    strength = pm.Normal("strength", 0, 2)
    atoms = kb.build(evidence, weights={1: strength})
    usage = pm.Beta("usage", 1, 1, dims=("topic", "word"))
    pm.Bernoulli("words", usage[atoms["OnRules"]], observed=words, dims=("paper", "word"))

    # PyMC's checks divide by zero on an atom that is certain, so we check the weight below.
    length = size({"draws": 500, "tune": 300}, quick={"draws": 10, "tune": 10, "cores": 1})
    idata = pm.sample(**length, random_seed=seed(), quiet=True, compute_convergence_checks=False)

az.summary(idata, var_names="strength")

# %% [markdown]
# ## Beside each source alone
#
# The peer is scikit-learn's naive Bayes, which is the same model of the words, fitted to the 40
# papers. The rule alone is solved exactly, at its written weight of 1.

# %%
hidden = truth.index.difference(known.index)
bayes = BernoulliNB().fit(words.loc[known.index], known)
rule_alone = kb.infer(evidence).query("OnRules").set_index("paper")
beliefs = pd.DataFrame(
    {
        "words: naive Bayes": bayes.predict_proba(words.loc[hidden])[:, 1],
        "citations: the rule": rule_alone.loc[hidden, "probability"],
        "both": idata.posterior["OnRules"].mean(["chain", "draw"]).to_series()[hidden],
    }
)

_, panels = plt.subplots(1, 3, figsize=(8.5, 3), sharey=True, layout="constrained")
for ax, (name, belief) in zip(panels, beliefs.items(), strict=True):
    by_topic = [belief[~truth[hidden]], belief[truth[hidden]]]
    ax.hist(by_topic, bins=10, range=(0, 1), label=["case-based", "rule learning"])
    ax.set(title=name, xlabel="P(rule learning)")
panels[0].set_ylabel("papers")
panels[0].legend(title="true topic", frameon=False)

right = (beliefs > 0.5).eq(truth[hidden], axis="index").mean()
brier = beliefs.sub(truth[hidden], axis="index").pow(2).mean()
pd.DataFrame({"right": right, "Brier score": brier}).round(3)

# %% [markdown]
# The weight is clearly positive: citations keep to their topic. The joint model is right most
# often, though not by much more than the rule alone. It is also too sure, as its Brier score shows.
# Our likelihood treats words that go together as independent witnesses, and the rules cannot mend
# that. It is plain PyMC, so it can be replaced without touching them.
