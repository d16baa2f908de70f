"""Notebooks that each answer one question, the data they read, and their reports."""
