"""Constants and types that kernels share with their callers. Importing them does not load Numba."""

from latentia.data.types import Array

IDENTITY, EQUAL, VARIABLE = range(3)  # what a covariance structure says of volume, shape and axes
FLOOR = 1e-10  # the least variance of a component in any direction, as a share of the column's

# The columns of k-means' sums after a cluster's d first moments and its d masses of missing cells:
# its weight, inertia and number of rows, its largest inertia since the sums were rebuilt, and how far
# its rows' margins may have shrunk in all (see `lloyd`). EXTRA is the number of these columns.
MASS, INERTIA, COUNT, PEAK, DRIFT, EXTRA = range(6)

Moments = tuple[Array, Array, Array]  # mass (k,), first (k, d), second (k, d, d) or (k, d)
