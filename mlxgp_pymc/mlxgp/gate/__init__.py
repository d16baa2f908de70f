"""Where the rules meet the data: sites, columns as evidence, and new rows."""
