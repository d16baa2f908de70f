"""The learning and the gate of Schiegg et al. (2012), sections 5.2 and 5.3, as printed."""
