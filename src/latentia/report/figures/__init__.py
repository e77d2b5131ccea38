"""The pictures of a fit. Each draws on `ax`, or on a new one, and returns it."""
