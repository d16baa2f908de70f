"""Other libraries doing the same jobs. Each module has a `run` that `harness.peer` calls."""
