"""Summary sections for a diagnosis and for a three-step analysis."""

import math

from latentia.data.formatting import format_p_value, number, percent
from latentia.fitting.description import Section
from latentia.inference.diagnosis import Diagnosis
from latentia.inference.three_step import ThreeStep

_SHOWN_PAIRS = 8  # pairs of items whose residuals are shown


def _sentences(notes: tuple[str, ...]) -> list[str]:
    return [f"{note[0].upper()}{note[1:]}." for note in notes]


def fit_measures(result: Diagnosis) -> dict[str, float]:
    """The measures of fit that apply to the model, by their printed names."""
    low, high = result.rmsea_interval or (None, None)
    measures = {"entropy": result.entropy, "G²": result.g2, "chi-squared": result.chi2}
    measures |= {"its scaling factor": result.scaling_factor}
    p_name = "p" if result.g2 is None else "p of G²"
    measures |= {"degrees of freedom": result.df, p_name: result.p_value, "RMSEA": result.rmsea}
    measures |= {
        "RMSEA, 90% from": low,
        "RMSEA, 90% to": high,
        "TLI": result.tli,
        "CFI": result.cfi,
        "SRMR": result.srmr,
    }
    if result.variance_shares is not None:
        measures["share of variance"] = float(result.variance_shares.sum())
    return {name: value for name, value in measures.items() if value is not None}


def diagnosis(result: Diagnosis) -> list[Section]:
    def format_measure(name: str, value: float) -> str:
        if name == "degrees of freedom":
            return f"{value:,}" if value < 1e12 else f"{value:.1e}"
        is_p_value = name.split()[0] == "p"
        return format_p_value(value) if is_p_value else number(value, 0.1 if abs(value) < 2 else 1)

    rows = [[name, format_measure(name, value)] for name, value in fit_measures(result).items()]
    notes = []
    if result.p_value is not None:
        notes.append("A small p says that the model does not fit exactly.")
    if result.tli is not None:
        notes.append(
            "RMSEA under 0.06, SRMR under 0.08, and TLI and CFI over 0.95, are usually called good."
        )
    sections = [
        Section(
            "Measures of fit",
            ["", "value"] if rows else (),
            rows,
            [*notes, *_sentences(result.notes)],
        )
    ]
    if result.classification is not None and len(result.classification) > 1:
        rows = [
            [title, *map(percent, line)]
            for title, line in zip(result.titles, result.classification, strict=True)
        ]
        note = "A line has the average probabilities of the rows that are likeliest to be in it."
        sections.append(Section("Classification", ["likeliest", *result.titles], rows, [note]))
    if result.residuals is not None:
        rows = [
            [a, b, f"{value:.2f}"]
            for a, b, value in (
                pair.values() for pair in result.residuals[:_SHOWN_PAIRS].to_pylist()
            )
        ]
        note = (
            f"The worst of {len(result.residuals):,} pairs. A large value says "
            f"that two items go together in a way "
            "that the model misses. By chance, up to one pair in twenty is over 4."
        )
        sections.append(
            Section("Bivariate residuals", ["item", "item", "value"], rows, [note], left=(0, 1))
        )
    return sections


def three_step(result: ThreeStep) -> Section:
    rows = []
    has_tests = result.table["p_value"].null_count < len(result.table)
    for estimate in result.table.to_pylist():
        value, error, low, high = (
            number(estimate[key], 10 * estimate["std_error"])
            for key in ("estimate", "std_error", "lower", "upper")
        )
        row = [estimate["label"], value, error, f"{low} to {high}"]
        if has_tests:
            p_value = estimate["p_value"]
            row.append(format_p_value(math.nan if p_value is None else p_value))
        rows.append(row)
    p = format_p_value(result.p_value)
    note = (
        f"In three steps, by {result.method}. Wald's test of no difference between the classes: "
        f"{result.statistic:.2f} on {result.df} degrees of freedom, p "
        f"{p.replace('<', '< ') if '<' in p else '= ' + p}."
    )
    header = ["", "estimate", "error", "95% interval", *(["p"] if has_tests else [])]
    return Section(result.title, header, rows, [note, *_sentences(result.notes)])
