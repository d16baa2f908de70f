"""Users' entities, relations and labels, checked and held as arrays."""
