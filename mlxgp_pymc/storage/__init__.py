"""Load saved results, of this format and of earlier ones."""
