"""The short summary that `latentia fit` prints: the answer first, and then how far to trust it."""

from collections.abc import Iterator, Mapping, Sequence

from latentia.data.formatting import count
from latentia.data.messages import quoted
from latentia.data.types import Array
from latentia.engine.result import Status
from latentia.fitting.column_families import AMOUNT
from latentia.fitting.definition import Attributes
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.fitting.merged_groups import describe
from latentia.inference.group_count import GROUPS
from latentia.inference.selection import Choice, name_of
from latentia.report import columns, headline, selection, upkeep
from latentia.report.overview import prior_in_words, status_in_words, time_in_words
from latentia.report.profiles import profiles, sizes

_MAX_LINES = 20  # of one table
_PROFILE_COLUMNS, _PROFILE_LINES, _PROFILE_GROUPS = 5, 9, 6  # the most that the profiles show
_MAX_NAMES = 6  # columns that are named for one use


def answer(fit: Fit, errors: Attributes | None) -> list[Section]:
    """What was found, in a few sentences and the main tables."""
    fit = fit.shown
    described = describe(fit, errors)
    notes = [headline.lead(fit, described), *filter(None, [time_in_words(fit)])]
    sections = [Section(described.title.partition(" (")[0], notes=notes)]
    if (groups := described.groups) and fit.n_groups > 1:
        sections.append(sizes(fit, groups)._replace(notes=()))
        if groups.profiles and fit.k <= _PROFILE_GROUPS:
            sections.append(_short_profiles(fit, groups))
    return [_shortened(section) for section in (*sections, *described.tables)]


def _short_profiles(fit: Fit, groups: Groups) -> Section:
    """The means and shares in as many of the most distinctive columns as fit in a few lines."""
    for most in range(_PROFILE_COLUMNS, 0, -1):
        table = profiles(fit, groups, most, is_brief=True)
        if len(table.rows) <= _PROFILE_LINES:
            break
    return table


def _shortened(section: Section) -> Section:
    if len(section.rows) <= _MAX_LINES:
        return section
    note = f"These are the first {_MAX_LINES} of {len(section.rows):,} lines."
    return section._replace(rows=section.rows[:_MAX_LINES], notes=[*section.notes, note])


def trust(fit: Fit, choice: Choice | None, stability: Array | None) -> Section:
    """The groups' stability if it was measured, the choice of their number, and how the search ended."""
    assert fit.training
    notes = [] if stability is None else [upkeep.stability_in_words(fit.shown, stability)]
    notes += _choice_in_words(fit, choice) if choice else []
    notes.append(
        status_in_words(
            fit.training, fit.training.degeneracy_reason or fit.definition.degenerate_message
        )
    )
    if fit.training.status is Status.DEGENERATE:
        notes.reverse()
    notes += filter(None, [prior_in_words(fit)])
    return Section("How far to trust it", notes=notes)


def _choice_in_words(fit: Fit, choice: Choice) -> Iterator[str]:
    option = fit.definition.size_option
    tried = {row[option] for row in choice.table if option in row}
    if len(tried) > 1 and choice.criterion != GROUPS:
        span = f"{min(tried)} to {max(tried)} {fit.definition.noun}s"
        yield f"Among {span}, {fit.definition.k} has the best {name_of(choice.criterion)}."
    if advice := selection.advice(choice):
        yield advice


def table_use(
    families: Mapping[str, str], ignored: Mapping[str, str], notes: Sequence[str]
) -> Section:
    """Which columns were fitted and which were left out, with the notes on how the file was read."""
    sentences = [f"{count(len(families), 'column')} went into the model."]
    if amounts := [name for name, family in families.items() if family == AMOUNT]:
        sentences[0] += (
            f" Skewed amounts are modelled by their logarithms: {quoted(amounts, _MAX_NAMES)}."
        )
    for reason in dict.fromkeys(ignored.values()):
        names = quoted((name for name in ignored if ignored[name] == reason), _MAX_NAMES)
        if not (reason.startswith(columns.USED) or reason == columns.THE_TIME):
            sentences.append(f"Left out: {names} ({reason}).")
    last = "Add --details for every table, or --report FILE.html for pictures."
    return Section("Your table", notes=[*sentences, *notes, last])
