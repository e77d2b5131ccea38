"""A model of which the user writes only the density. Its E-step and M-step are worked out here."""
