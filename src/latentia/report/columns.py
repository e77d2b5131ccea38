"""How each column was used."""

from collections.abc import Iterable, Mapping

from latentia.data.list_columns import owner_of
from latentia.data.messages import quoted
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit

USED = "used by --"  # begins the reason of a column that a flag names
_LISTED = 40  # columns that are shown one a line


def fitted_families(fit: Fit) -> dict[str, str]:
    """K-means and factor analysis are Gaussian models too."""
    families = dict(zip(map(owner_of, fit.layout.schema.names), fit.layout.families, strict=True))
    target = fit.notes.roles.get("target")
    return families | (
        {target: str(fit.definition.options.get("family", "gaussian"))} if target else {}
    )


def describe(
    families: Mapping[str, str], ignored: Mapping[str, str], notes: Iterable[str] = ()
) -> Section:
    uses = {**families} | {
        name: reason if reason.startswith(USED) else f"ignored: {reason}"
        for name, reason in ignored.items()
    }
    rows = [[name, use] for name, use in uses.items()]
    if len(rows) > _LISTED:
        alike = {
            use: [name for name in uses if uses[name] == use]
            for use in dict.fromkeys(uses.values())
        }
        rows = [[quoted(names, 4), use] for use, names in alike.items()]
    return Section("Columns", ["column", "used as"], rows, list(notes), left=(0, 1))
