"""The EM loop, its solvers, the search over starts and the executors. Nothing here knows a model."""
