"""Analysis of fits: model selection, standard errors, tests, diagnostics and merging."""
