"""From rules and facts to the arrays of a ground network."""
