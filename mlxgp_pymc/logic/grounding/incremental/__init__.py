"""Incremental grounding: what one more site changes in a network, for many sites at once."""
