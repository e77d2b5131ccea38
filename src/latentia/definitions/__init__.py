"""The `Definition` of each model, one in each file, and the catalogue that lists them."""
