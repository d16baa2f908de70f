"""Markov logic inside a PyMC model. Start reading at `build.py`."""
