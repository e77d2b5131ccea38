"""EM itself: the loop, solvers, search and executors. It knows no model."""
