"""EP with a Gaussian for each entity, in time linear in the data."""
