"""Expectation propagation (Minka 2001), with a full posterior or one for each entity."""
