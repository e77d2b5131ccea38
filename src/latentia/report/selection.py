"""Summary sections for a selection: the top of its table, and whether a simpler fit would do."""

import math
from collections.abc import Callable

from latentia.data.formatting import count, format_p_value, number, percent
from latentia.data.row_arguments import LABELS, SEQUENCES
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.criteria import CRITERIA
from latentia.fitting.description import Section
from latentia.inference.group_count import GROUPS, RUN_TOGETHER, WELL_APART
from latentia.inference.selection import Choice, name_of
from latentia.inference.selection_advice import (
    Row,
    best_by_size,
    simpler_row,
    size_of,
    size_variants_of_best,
    sound_rows,
)

_SHOWN = 6  # candidates that are shown from the top of the table

# For each key of a selection's table: its heading, and the function that formats a value.
_COLUMNS: dict[str, tuple[str, Callable[[Tree], str]]] = {
    "n_components": ("k", str),
    "n_clusters": ("k", str),
    "inertia": ("inertia", lambda value: number(value, value / 100)),
    "silhouette": ("silhouette", lambda value: number(value, 0.1)),
    "covariance_type": ("covariance", str),
    "log_likelihood": ("log-lik.", "{:.2f}".format),
    "n_parameters": ("parameters", str),
    "aic": ("AIC", "{:.1f}".format),
    "bic": ("BIC", "{:.1f}".format),
    "sabic": ("SABIC", "{:.1f}".format),
    "caic": ("CAIC", "{:.1f}".format),
    "icl": ("ICL", "{:.1f}".format),
    "entropy": ("entropy", lambda value: number(value, 1.0)),
    "smallest_class": ("smallest", percent),
    "gain": ("gain", percent),
    "doubt": ("doubt", percent),
    GROUPS: ("cost", lambda value: number(value, 1.0)),
    "n_agreeing": ("agreeing", str),
    "p_value": ("p", format_p_value),
    "status": ("status", str),
}


def advice(choice: Choice) -> str | None:
    """What to know of the choice before relying on it, and the flags for the alternatives."""
    return _advice_on_groups(choice) if choice.criterion == GROUPS else _simpler_fit_advice(choice)


def _advice_on_groups(choice: Choice) -> str:
    """How well the chosen groups are parted, and the sizes for a coarser and a finer answer."""
    definition = choice.best.definition
    k, chosen, noun = definition.k, choice.table[0], definition.noun
    rivals = [size_of(row, definition) for row in choice.table[1:] if not math.isnan(row[GROUPS])]
    finer = next((size for size in rivals if size > k), None)
    if k == 1:
        reason = (
            "further ones would only follow the shapes of the columns"
            if finer
            else "a second does not fit them better"
        )
        return (
            f"The rows are one {noun}: {reason}. To split them all the same, pass -k {finer or 2}."
        )
    if math.isnan(chosen["overlap"]):
        return f"No fit with {k} {noun}s is better than one with fewer."
    if chosen["overlap"] < WELL_APART:
        parted = f"The {k} {noun}s are well apart."
    elif chosen["overlap"] < RUN_TOGETHER:
        parted = f"The {k} {noun}s are distinct, though the closest two touch."
    else:
        parted = (
            f"The closest two of the {k} {noun}s overlap, so many of their rows could be in either."
        )
    coarser = next((size for size in rivals if size < k), k - 1)
    if coarser == 1:
        return f"{parted} For a finer answer, pass -k {finer or k + 1}; the coarser one is -k 1."
    return (
        f"{parted} For a coarser answer, pass -k {coarser}; for a finer one, -k {finer or k + 1}."
    )


def _simpler_fit_advice(choice: Choice) -> str | None:
    """Advice on a smaller model that gives most of the gain, or None if there is no such model."""
    definition = choice.best.definition
    name = choice.criterion
    if not (advised := simpler_row(choice.table, definition, name)):
        return None
    flags = f"-k {advised.size}"
    nouns = f"{definition.noun}s"
    if "covariance_type" in advised.row:
        flags += f" --covariance {advised.row['covariance_type']}"
    return (
        f"The score ({name.upper()}) keeps improving as {nouns} are added, down to one with "
        f"{percent(choice.table[0]['smallest_class'])} of the rows. Extra {nouns} often only "
        f"refine larger ones: {advised.size} already give {percent(advised.share)} of the gain. "
        f"For that simpler fit, pass {flags}."
    )


def sections(choice: Choice) -> list[Section]:
    """The tables of a selection.

    If only the size varies, there is just the table by size that journals print.
    """
    if choice.criterion == GROUPS:
        return _sections_on_groups(choice)
    name = name_of(choice.criterion)
    table = choice.table
    definition = choice.best.definition
    better = "lower" if definition.has_likelihood else "higher"
    tried = count(len(table), "candidate")
    if n_unsound := len(table) - len(sound_rows(table)):
        tried += f", of which {n_unsound} failed or were degenerate"
    notes = [
        f"The best of {tried}. A {better} {name} is better. {_legend(choice)}",
        *filter(None, [advice(choice)]),
    ]
    fitted = [row for row in table if not row["error"]]
    by_size = _by_size(choice)
    if len(by_size.rows) == len(fitted):
        return [by_size._replace(title=f"Choice by {name}", notes=[*notes, *by_size.notes])]
    top = _table(choice, f"Choice by {name}", fitted[:_SHOWN], {"sabic", "caic", "p_value"}, notes)
    return [top, by_size] if "p_value" in table[0] else [top]


def _sections_on_groups(choice: Choice) -> list[Section]:
    """The table of the best candidate of each size, for the criterion "groups"."""
    definition = choice.best.definition
    noun = definition.noun
    rows = list(best_by_size(choice.table, definition).values()) or choice.table[:1]
    legend = (
        f'A star marks the choice. "Gain" is the fit\'s improvement on one {noun}, as a share of the best '
        f'improvement by BIC. "Doubt" is about the share of rows that are put in the wrong {noun}. A lower '
        f'"cost" is better: it rewards gain, and charges for doubt and for each {noun}. To choose by BIC '
        "alone, pass --criterion bic."
    )
    if choice.n_sampled:
        legend += f" These figures are of a sample of {choice.n_sampled:,} rows."
    unused = {"log_likelihood", "n_parameters", "entropy", "n_agreeing", "p_value", *CRITERIA} - {
        "bic"
    }
    top = _table(
        choice,
        f"Choice of the number of {noun}s",
        rows,
        unused,
        [_advice_on_groups(choice), legend],
    )
    return [top, _by_size(choice)] if "p_value" in choice.table[0] else [top]


def _by_size(choice: Choice) -> Section:
    rows = size_variants_of_best(choice.table, choice.best.definition)
    unused = {"covariance_type", "icl", "gain", "doubt"}
    return _table(choice, "The best model at each size", rows, unused, _p_value_notes(choice))


def _legend(choice: Choice) -> str:
    definition = choice.best.definition
    training = choice.best.training
    sentences = ["A star marks the choice."]
    if training and training.n_units:
        sentences.append(f"The criteria count {count(training.n_units, 'person')}, not rows.")
    elif definition.takes(SEQUENCES):
        sentences.append("The criteria count rows; --count persons counts sequences.")
    if definition.takes(LABELS):
        sentences.append(f'"Smallest" is the share of the smallest {definition.noun}.')
    return " ".join([*sentences, '"Agreeing" is how many of the starts reached that fit.'])


def _p_value_notes(choice: Choice) -> list[str]:
    """The note that explains the column of p-values, if there is one."""
    note = "p is that of the bootstrap test against the size before: a small one favours this size."
    return [note] if "p_value" in choice.table[0] else []


def _table(
    choice: Choice, title: str, shown: list[Row], unused: set[str], notes: list[str]
) -> Section:
    """A section with the candidates in `shown`, leaving out the columns in `unused`."""
    if not choice.best.definition.takes(LABELS):
        unused |= {"icl", "entropy", "smallest_class"}
    if all(row["status"] == "converged" for row in shown):
        unused.add("status")
    options = (choice.best.definition.options.keys() - {*_COLUMNS, "prior"}) & shown[0].keys()
    keys = [key for key in _COLUMNS if key in shown[0].keys() - (unused - {choice.criterion})]
    position = int(keys[0] == choice.best.definition.size_option)
    keys[position:position] = sorted(options)
    columns = {key: (key.removeprefix("n_").replace("_", " "), str) for key in options} | _COLUMNS
    rows = []
    for row in shown:
        cells = row | {"n_agreeing": f"{row['n_agreeing']}/{row['n_starts']}"}
        rows.append([columns[key][1](cells[key]) for key in keys])
        if row is choice.table[0]:
            rows[-1][0] = "* " + rows[-1][0]
    return Section(title, [columns[key][0] for key in keys], rows, notes, left=())
