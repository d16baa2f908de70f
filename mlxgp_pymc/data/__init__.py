"""Users' tables, read into typed columns."""
