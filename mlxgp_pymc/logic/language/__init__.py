"""The text of rules: reading it into syntax trees, and writing it out again."""
