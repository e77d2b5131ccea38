"""The public functions that watch a model in use: `drift` and `stability`."""

from sklearn.pipeline import Pipeline

from latentia.data.row_arguments import Call
from latentia.engine.result import check_count
from latentia.engine.seeds import Seed, generator
from latentia.estimators.base import Estimator, arguments_of
from latentia.estimators.pipelines import last_step, named_fit, rows_of
from latentia.estimators.types import CellValues, Floats, RowValues, TableLike
from latentia.fitting.reading import counted_rows
from latentia.inference import stability as resampling
from latentia.inference.drift import Drift, Watch


def drift(
    fitted: Estimator | Pipeline,
    X: TableLike,
    y: RowValues | None = None,
    **per_row: CellValues | None,
) -> Drift:
    """Check whether a new table differs from the one that a model was fitted on.

    It compares the groups' shares, the rows' scores, and each column within the groups. A difference
    counts only if it is beyond chance and large enough to matter.

    Args:
        fitted: A fitted estimator with groups, or a `Pipeline` that ends in one.
        X: The new table, which may be a scan or a Dask collection.
        y: The target, for a model that has one.
        **per_row: The per-row arguments of `fit`, such as `sequences`.

    Returns:
        `has_changed`, the `findings` in words, and the `columns`, most changed first. `summary` prints it.

    Examples:
        >>> may, june = np.random.default_rng(0).normal(size=(2, 500, 3))
        >>> model = lt.GaussianMixture().fit(may)
        >>> lt.drift(model, june).has_changed
        False
        >>> lt.drift(model, june + [0, 1, 0]).columns["column"][0].as_py()
        'x1'
    """
    X, watch = rows_of(fitted, X), Watch(named_fit(fitted))
    watch.add(counted_rows(watch.fit, X, arguments_of(last_step(fitted), X, y, per_row)))
    return watch.result()


def stability(
    fitted: Estimator | Pipeline,
    X: TableLike,
    y: RowValues | None = None,
    *,
    n_resamples: int = resampling.N_RESAMPLES,
    random_state: Seed = None,
    **per_row: CellValues | None,
) -> Floats:
    """Measure how well each group comes back when the rows are resampled and fitted from fresh starts.

    Above 0.85 a group is stable. Under 0.6 it is an arbitrary cut, which another sample would not give.

    Args:
        fitted: A fitted estimator with groups, or a `Pipeline` that ends in one. The refits run on
            its `n_jobs` threads.
        X: The table that it was fitted on. A larger one than 50,000 rows is sampled.
        y: The target, for a model that has one.
        n_resamples: The number of refits.
        random_state: The seed of the resamples and of their starts.
        **per_row: The per-row arguments of `fit`. Persons, sequences and clusters are resampled whole.

    Returns:
        For each group, its mean Jaccard overlap with the most similar group of each refit, from 0 to 1.

    Examples:
        >>> X = np.random.default_rng(0).normal(np.repeat([[0], [9]], 100, axis=0))
        >>> lt.stability(lt.KMeans(2).fit(X), X, random_state=0)
        array([1., 1.])
    """
    check_count("n_resamples", n_resamples)
    X, fit = rows_of(fitted, X), named_fit(fitted)
    rows = counted_rows(fit, X, arguments_of(last_step(fitted), X, y, per_row), Call.ERRORS)
    return resampling.stability(fit, rows, generator(random_state), n_resamples)
