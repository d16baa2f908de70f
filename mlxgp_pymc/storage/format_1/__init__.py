"""Migrations from format 1, which fix the defaults of the release that wrote it."""
