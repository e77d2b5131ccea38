"""The head of a summary: what was fitted, how well, and how the fit ended."""

from typing import Any

from latentia.data.formatting import count, number
from latentia.data.messages import quoted
from latentia.data.row_arguments import TIME
from latentia.data.timeline import ORDER, UNEVEN
from latentia.engine.result import Result, Status
from latentia.fitting.description import Description, Loss, Section
from latentia.fitting.fit import Fit, Training


def overview(fit: Fit, described: Description) -> Section:
    columns = count(len(fit.layout.families), "column" if fit.layout.blocks else "predictor")
    if fit.training is None:
        origin = f"Built from {count(fit.n_parameters, 'parameter')}, and not fitted to a table."
        return Section(f"{described.title}, on {columns}", notes=[*described.remarks, origin])
    notes = [
        _score(fit, fit.training, described.loss),
        *filter(None, [prior_in_words(fit)]),
        status_in_words(
            fit.training, fit.training.degeneracy_reason or fit.definition.degenerate_message
        ),
    ]
    if fit.notes.flag:
        rate, limit = fit.notes.flag
        notes.append(
            f"A row is unusual if it scores under {number(limit)}, as "
            f"{100 * rate:g}% of normal new rows will."
        )
    return Section(
        f"{described.title}, on {fit.rows_in_words} and {columns}",
        notes=[*described.remarks, *filter(None, [time_in_words(fit)]), *notes],
    )


def _score(fit: Fit, training: Training, loss: Loss | None) -> str:
    """A sentence with the fit's log-likelihood and BIC, or with its loss if it has no likelihood."""
    if loss:
        value = number(-training.objective, -training.objective / 1000)
        return f"{loss.name.capitalize()} {value}: {loss.meaning}."
    bic = f"{fit.criteria['bic']:.2f}"
    bic += f" for {count(training.n_units, 'person')}" if training.n_units else ""
    return f"Log-likelihood {training.objective:.3f}, {count(fit.n_parameters, 'parameter')}, BIC {bic}."


def time_in_words(fit: Fit) -> str | None:
    """A sentence or two on how the rows' times became steps, or None if they had none."""
    timeline = fit.layout.schema.timeline
    if timeline is None or not timeline.kind:
        return None
    name = quoted(filter(None, (fit.column_of(TIME) or "").split(","))) or "time"
    if not timeline.step:
        return (
            f"Many rows share a value of {name}, so it only sorts them, and each row is one step."
        )
    if timeline.spacing == ORDER:
        return f"Each row is one step, in the order of {name}."
    if timeline.spacing == UNEVEN:
        return (
            f"The gaps in {name} have a median of {timeline.step_in_words}, and time is continuous."
        )
    words = f"One time step is {timeline.step_in_words} in {name}."
    if timeline.n_absent:
        words += f" The table lacks {count(timeline.n_absent, 'step')}, where nothing is seen."
    if timeline.n_ties:
        words += (
            f" A time is repeated in {count(timeline.n_ties, 'row')}; each is a step of its own."
        )
    return words


def prior_in_words(fit: Fit) -> str | None:
    """Why the fit has a prior and whether that matters, or None if it has none."""
    prior = fit.layout.prior
    objection = fit.training and fit.training.objection
    if not prior.strength:
        return None
    if not fit.definition.has_auto_prior:
        return f"The fit has a prior, as asked, at {prior.strength:g} times its usual strength."
    reasons = {
        f"the variances, because {objection or 'the fit before it had one'}": prior.spreads,
        "the counts, so that a word that a group never had does not rule it out": prior.counts,
        "the chances of the starting state, because there are few sequences": prior.first_state,
        "the transitions, because there are few rows for each": prior.transitions,
    }
    kept = "; and ".join(text for text, is_kept in reasons.items() if is_kept)
    return (
        f"A weak prior steadies {kept}. This needs no action, unless you must match another program's "
        "maximum likelihood; then set the prior to none."
    )


def status_in_words(training: Training | Result[Any], degeneracy_reason: str) -> str:
    """A sentence or two on how the fit ended, and on how many starts reached it."""
    steps = count(len(training.trace), "step")
    all_steps = sum(len(stage.objectives) - 1 for stage in training.history.stages)
    starts, agreeing = training.search
    status = {
        Status.CONVERGED: f"Converged after {count(max(all_steps, len(training.trace)), 'step')}.",
        Status.MAX_ITER: f"NOT CONVERGED: stopped at the limit of {steps}.",
        Status.DEGENERATE: f"DEGENERATE: {degeneracy_reason}.",
    }[training.status]
    if starts == 1:
        return status
    if agreeing <= 1:
        return f"{status} Only one of {starts} starts reached this fit, so a better one may exist."
    return f"{status} {agreeing} of {starts} starts reached this fit."
