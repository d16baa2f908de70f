"""Incremental grounding: what added sites change in a network, for many cases at once."""
