"""A diagnosis and a three-step analysis, in words."""

import math

from latentia.data.formatting import format_p_value, number, percent
from latentia.fitting.description import Section
from latentia.inference.diagnosis import Diagnosis
from latentia.inference.three_step import ThreeStep

_PAIRS = 8


def _sentences(notes: tuple[str, ...]) -> list[str]:
    return [f"{note[0].upper()}{note[1:]}." for note in notes]


def figures_of(found: Diagnosis) -> dict[str, float]:
    low, high = found.rmsea_interval or (None, None)
    every = {"entropy": found.entropy, "G²": found.g2, "chi-squared": found.chi2}
    every |= {"degrees of freedom": found.df, "p": found.p_value, "RMSEA": found.rmsea}
    every |= {"RMSEA, 90% from": low, "RMSEA, 90% to": high, "TLI": found.tli, "CFI": found.cfi}
    if found.variance_shares is not None:
        every["share of variance"] = float(found.variance_shares.sum())
    return {name: value for name, value in every.items() if value is not None}


def diagnosis(found: Diagnosis) -> list[Section]:
    def written(name: str, value: float) -> str:
        if name == "degrees of freedom":
            return f"{value:,}" if value < 1e12 else f"{value:.1e}"
        return format_p_value(value) if name == "p" else number(value, 0.1 if abs(value) < 2 else 1)

    rows = [[name, written(name, value)] for name, value in figures_of(found).items()]
    notes = ["A small p says that the model does not fit exactly."] * (found.p_value is not None)
    notes += ["RMSEA under 0.06, and TLI and CFI over 0.95, are usually called good."] * (
        found.tli is not None
    )
    sections = [
        Section(
            "Measures of fit",
            ["", "value"] if rows else (),
            rows,
            [*notes, *_sentences(found.notes)],
        )
    ]
    if found.classification is not None and len(found.classification) > 1:
        rows = [
            [title, *map(percent, line)]
            for title, line in zip(found.titles, found.classification, strict=True)
        ]
        note = "A line has the average probabilities of the rows that are likeliest to be in it."
        sections.append(Section("Classification", ["likeliest", *found.titles], rows, [note]))
    if found.residuals is not None:
        rows = [
            [a, b, f"{value:.2f}"]
            for a, b, value in (pair.values() for pair in found.residuals[:_PAIRS].to_pylist())
        ]
        note = (
            f"The worst of {len(found.residuals):,} pairs. A large value says "
            f"that two items go together in a way "
            "that the model misses. By chance, up to one pair in twenty is over 4."
        )
        sections.append(
            Section("Bivariate residuals", ["item", "item", "value"], rows, [note], left=(0, 1))
        )
    return sections


def three_step(found: ThreeStep) -> Section:
    rows = []
    has_tests = found.table["p_value"].null_count < len(found.table)
    for own in found.table.to_pylist():
        value, error, low, high = (
            number(own[key], 10 * own["std_error"])
            for key in ("estimate", "std_error", "lower", "upper")
        )
        test = [format_p_value(math.nan if own["p_value"] is None else own["p_value"])] * has_tests
        rows.append([own["label"], value, error, f"{low} to {high}", *test])
    p = format_p_value(found.p_value)
    note = (
        f"In three steps, by {found.method}. Wald's test of no difference between the classes: "
        f"{found.statistic:.2f} on {found.df} degrees of freedom, p "
        f"{p.replace('<', '< ') if '<' in p else '= ' + p}."
    )
    header = ["", "estimate", "error", "95% interval", *["p"] * has_tests]
    return Section(found.title, header, rows, [note, *_sentences(found.notes)])
