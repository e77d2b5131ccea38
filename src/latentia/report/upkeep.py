"""Summary sections for a model in use: its stability, its drift, and what a refit changed."""

import math

import numpy as np

from latentia.data.formatting import listed, number, percent
from latentia.data.types import Array
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile
from latentia.fitting.merged_groups import describe
from latentia.inference.drift import Drift

STABLE, DOUBTFUL = 0.85, 0.6  # Hennig's (2008) limits for a group's mean Jaccard overlap
_MAX_GROUPS, _MAX_COLUMNS = 100, 8  # the most that are shown
_STANDARD_ERRORS = 3.0  # a smaller move may be chance
_MIN_MOVE, _MAX_MOVES = 0.2, 3  # standard deviations that are worth a mention, and mentions a group


def verdict(overlap: float) -> str:
    if math.isnan(overlap):
        return "has no rows"
    return (
        "stable"
        if overlap >= STABLE
        else "real, with uncertain borders"
        if overlap >= DOUBTFUL
        else "not to be trusted"
    )


def stability_section(fit: Fit, overlaps: Array) -> Section:
    noun = fit.definition.noun
    rows = [
        [name, "-" if math.isnan(overlap) else f"{overlap:.0%}", verdict(overlap)]
        for name, overlap in zip(fit.names[:_MAX_GROUPS], overlaps, strict=False)
    ]
    note = (
        f"The rows were resampled and fitted again from fresh starts. The overlap says how much of a {noun} "
        f"came back as one (the mean Jaccard index). If that is under {DOUBTFUL:.0%}, another sample would "
        f"probably not give this {noun}."
    )
    return Section("Stability", [noun, "overlap", "verdict"], rows, [note], left=(0, 2))


def stability_in_words(fit: Fit, overlaps: Array) -> str:
    """One sentence on which groups come back in refits."""
    noun = fit.definition.noun
    weak = [
        title for title, overlap in zip(fit.titles, overlaps, strict=False) if overlap < DOUBTFUL
    ]
    if len(weak) == len(overlaps):
        return f"No {noun} comes back when the rows are resampled, so the borders are arbitrary."
    if weak:
        names = listed(weak[:_MAX_COLUMNS])
        return f"Do not rely on {names}, which did not come back when the rows were resampled."
    borders = "" if np.nanmin(overlaps) >= STABLE else ", though some borders move"
    return f"Every {noun} comes back when the rows are resampled{borders}."


def drift_section(drift: Drift) -> Section:
    rows = [
        [
            line["column"],
            f"{line['shift']:+z,.2f}",
            line["group"] or "-",
            number(line["spread"], 0.1),
            percent(line["empty"]),
        ]
        for line in drift.columns[:_MAX_COLUMNS].to_pylist()
    ]
    shares = zip(drift.titles[:_MAX_COLUMNS], drift.expected_shares, drift.shares, strict=False)
    notes = [
        *(f"{finding[0].upper()}{finding[1:]}." for finding in drift.findings),
        "Shares: "
        + "; ".join(f"{title} from {percent(old)} to {percent(new)}" for title, old, new in shares)
        + ".",
        "The shift is in standard deviations, in the group where it is largest.",
        "The spread is a multiple of the model's.",
    ]
    title = (
        "The table has changed"
        if drift.has_changed
        else "The table has not changed enough to matter"
    )
    return Section(title, ["column", "shift", "group", "spread", "empty"], rows, notes)


def changes_section(earlier: Fit, fit: Fit) -> Section | None:
    """How each group's share and profile moved in a refit, or None if the model has no groups."""
    old, new = describe(earlier).groups, describe(fit).groups
    if not (old and new):
        return None
    before = {profile.name: profile for profile in old.profiles}
    rows = []
    for j, name in enumerate(fit.names[:_MAX_GROUPS]):
        moves = []
        for profile in (profile for profile in new.profiles if profile.name in before):
            size, text = _move(before[profile.name], profile, j)
            chance = _chance_move((earlier, fit), (old.shares[j], new.shares[j]), profile.position)
            if size > max(_MIN_MOVE, chance):
                moves.append((size, text))
        words = "; ".join(text for _, text in sorted(moves, reverse=True)[:_MAX_MOVES])
        rows.append([name, percent(old.shares[j]), percent(new.shares[j]), words or "little"])
    header = [fit.definition.noun, "share before", "share now", "what moved"]
    return Section("Changes since the earlier model", header, rows, left=(0, 3))


def _move(old: ColumnProfile, new: ColumnProfile, j: int) -> tuple[float, str]:
    """How far one column moved in group j, in standard deviations and in words."""
    if old.levels is None and new.levels is None:
        if old.has_medians != new.has_medians:
            return math.inf, f"{new.name} is no longer an amount, since it has negative values"
        deviation = old.spread if old.deviations is None else old.deviations[j]
        size = abs(new.values[j] - old.values[j]) / (deviation or old.spread or math.inf)
        return float(np.nan_to_num(size)), f"{new.name} from {old.text(j)} to {new.text(j)}"
    shares = [
        dict(zip(p.levels or (), np.atleast_1d(p.values[j]), strict=False))
        for p in (old.answers or old, new.answers or new)
    ]
    level = max(
        shares[1], key=lambda level: shares[1][level] - shares[0].get(level, 0.0), default=None
    )
    was, now = (float(side.get(level, 0.0)) for side in shares) if level is not None else (0.0, 0.0)
    return 2 * (now - was), f"{new.name} = {level} from {percent(was)} to {percent(now)}"


def _chance_move(fits: tuple[Fit, Fit], shares: tuple[float, float], position: int) -> float:
    """The largest move, in standard deviations, that chance gives a column in a group of these shares."""
    n_cells = np.array(
        [
            (fit.training.sample_size.n if fit.training else math.inf)
            * share
            * (1 - fit.layout.profile.missing[position])
            for fit, share in zip(fits, shares, strict=True)
        ]
    )
    return _STANDARD_ERRORS * math.sqrt((1 / np.fmax(n_cells, 1e-9)).sum())
