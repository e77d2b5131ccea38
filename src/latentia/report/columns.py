"""The summary's table of how each column was used."""

from collections.abc import Iterable, Mapping

from latentia.data.list_columns import list_column_of
from latentia.data.messages import quoted
from latentia.data.row_arguments import TARGET
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit

USED = "used by --"  # the prefix of the reason given for a column that a flag names
THE_TIME = "the time"  # the reason given for a column that orders the rows
_LISTED = 40  # with more columns than this, those with the same use share a line


def fitted_families(fit: Fit) -> dict[str, str]:
    """The family of each fitted column, by name. K-means and factor analysis count as Gaussian."""
    families = dict(
        zip(map(list_column_of, fit.layout.schema.names), fit.layout.families, strict=True)
    )
    target = fit.column_of(TARGET)
    return families | (
        {target: str(fit.definition.options.get("family", "gaussian"))} if target else {}
    )


def describe(
    families: Mapping[str, str], ignored: Mapping[str, str], notes: Iterable[str] = ()
) -> Section:
    """The section that lists each column with its family, or with the reason that it was not fitted."""
    uses = {**families} | {
        name: reason if reason.startswith(USED) or reason == THE_TIME else f"ignored: {reason}"
        for name, reason in ignored.items()
    }
    rows = [[name, use] for name, use in uses.items()]
    if len(rows) > _LISTED:
        names_by_use = {
            use: [name for name in uses if uses[name] == use]
            for use in dict.fromkeys(uses.values())
        }
        rows = [[quoted(names, 4), use] for use, names in names_by_use.items()]
    return Section("Columns", ["column", "used as"], rows, list(notes), left=(0, 1))
