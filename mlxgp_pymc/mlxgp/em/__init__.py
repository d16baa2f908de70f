"""The default fit: EM and its starts."""
