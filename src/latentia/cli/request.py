"""Holds and parses what the user asked of `latentia fit`, and checks it before any file is read."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import typer

from latentia.data.files.cells import Options
from latentia.data.formatting import escape_controls
from latentia.data.messages import find_name, normalized_name, unknown_name_error
from latentia.data.row_arguments import SEQUENCES, TARGET, RowArgument, Shape, unit_ids_of
from latentia.fitting.column_families import INTERCEPT
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit
from latentia.inference.selection import checked_criterion

_CODE_FLAGS = "missing", "not_missing"
_MAX_SIZES = 1000  # the longest range that -k may give


@dataclass(frozen=True)
class Request:
    """The flags of `latentia fit`. Creating one checks that they suit the model and each other."""

    files: list[str]
    model: type[Definition]
    sizes: range | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)  # flags that models declare
    columns: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    families: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # a column for each flag such as "weights"
    time: str | None = None
    covariates: list[str] = field(default_factory=list)
    prior: float | str | None = "auto"
    effort: str = "auto"
    standard_errors: bool = False
    robust: bool = False
    diagnose: bool = False
    outcomes: list[str] = field(default_factory=list)  # from --three-step
    class_covariates: list[str] = field(default_factory=list)  # from --three-step-covariates
    merge: bool = False
    n_groups: int | None = None  # how many groups to merge the components into
    flag_rate: float | None = None
    criterion: str = "auto"
    count: str = "rows"
    bootstrap: int = 0
    standardize: bool = True
    seed: int = 0
    output: Path | None = None
    probabilities: bool = False
    tables: Path | None = None
    save: Path | None = None
    report: Path | None = None
    report_cells: bool = False
    force: bool = False
    as_json: bool = False
    details: bool = False
    checkpoint: Path | None = None
    scheduler: str | None = None
    earlier: Fit | None = field(default=None, repr=False)  # from --start
    start: Path | None = None

    def checkpoint_key(self) -> "Request":
        """A copy that identifies a checkpoint's job, without the flags on where it runs and its output."""
        destinations: dict[str, Any] = dict.fromkeys(
            ["output", "tables", "save", "report", "checkpoint", "scheduler"]
        )
        return replace(
            self,
            files=[],
            as_json=False,
            details=False,
            report_cells=False,
            force=False,
            standard_errors=False,
            merge=False,
            n_groups=None,
            flag_rate=None,
            robust=False,
            diagnose=False,
            probabilities=False,
            **destinations,
        )

    @property
    def needs_errors(self) -> bool:
        """Whether any flag asks for standard errors."""
        return self.standard_errors or self.robust or "cluster-by" in self.roles

    @property
    def compares_sizes(self) -> bool:
        """Whether the flags ask for a comparison of sizes, and not only for the best one."""
        return bool(self.bootstrap or len(self.sizes or ()) > 1)

    @property
    def sequence(self) -> str | None:
        """The column that names each row's sequence or person, or None."""
        unit_ids = unit_ids_of(self.model.row_arguments)
        return self.roles.get(unit_ids.flag) if unit_ids else None

    @property
    def categories(self) -> tuple[str, ...]:
        """The names of the columns that `--family` may have declared categorical."""
        pairs = (pair.rpartition("=") for pair in self.families)
        return tuple(
            name
            for columns, _, family in pairs
            if normalized_name(family) == "categorical"
            for name in possible_names(columns)
        )

    @property
    def asked_columns(self) -> tuple[str, ...]:
        """The names of the columns that flags may have asked the model to use."""
        lists = [
            *self.columns,
            *self.covariates,
            *self.roles.values(),
            *(pair.rpartition("=")[0] for pair in self.families),
        ]
        return tuple(name for text in lists for name in possible_names(text))

    def listed_columns(self, names: Collection[str]) -> dict[str, list[str]]:
        """The columns that the model's flags name, by the option that each flag sets."""
        return {
            flag.option: resolve_lists(
                [str(self.flags[flag.name])], {*names, INTERCEPT}, f"--{flag.name}"
            )
            for flag in self.model.flags
            if flag.names_columns and flag.name in self.flags
        }

    def named_lists(self, names: Collection[str]) -> dict[str, dict[str, list[str]]]:
        """The dicts of names with their columns that repeated flags give, by option."""
        options: dict[str, dict[str, list[str]]] = {}
        for flag in self.model.flags:
            for text in self.flags.get(flag.name, ()) if flag.is_repeated else ():
                name, _, columns = text.partition("=")
                if not (name.strip() and columns.strip()):
                    raise typer.BadParameter(
                        f'"{escape_controls(text)}" is not {flag.metavar}',
                        param_hint=f"--{flag.name}",
                    )
                lists = options.setdefault(flag.option, {})
                lists.setdefault(name.strip(), []).extend(
                    resolve_lists([columns], names, f"--{flag.name}")
                )
        return options

    def takes(self, option: str) -> bool:
        """Whether the model has an option of this name."""
        return any(model_field.name == option for model_field in fields(self.model))

    @property
    def options(self) -> dict[str, object]:
        """The options that the model's own flags set, with their parsed values."""
        values: dict[str, object] = {}
        for flag in self.model.flags:
            word = None if flag.is_repeated else self.flags.get(flag.name, flag.default)
            if isinstance(word, bool):
                if values.setdefault(flag.option, flag.switches_to) != flag.switches_to:
                    raise typer.BadParameter(
                        "it contradicts another flag", param_hint=f"--{flag.name}"
                    )
            elif word is not None and flag.choices:
                values[flag.option] = flag.choices[
                    resolve(word, flag.choices, flag.name, f"--{flag.name}")
                ]
            elif word is not None:
                try:
                    values[flag.option] = flag.parse(word)
                except ValueError as error:
                    raise typer.BadParameter(
                        escape_controls(error), param_hint=f"--{flag.name}"
                    ) from None
        return values

    def __post_init__(self) -> None:
        model = self.model
        if model.takes(TARGET) and TARGET.flag not in self.roles:
            problem = f"--model {model.command} needs a column to predict"
            raise typer.BadParameter(problem, param_hint=f"--{TARGET.flag}")
        model_flags = {
            *(flag.name for flag in model.flags),
            *(argument.flag for argument in model.row_arguments),
        }
        allowed = {name: name in model_flags for name in (*self.flags, *self.roles)}
        if "compare" in self.roles:
            allowed["compare"] = "labels" in model_flags
        if self.time:
            allowed["time"] = model.takes(SEQUENCES)
        if self.families:
            allowed["family"] = self.takes("families") or self.takes("family")
        if self.covariates:
            allowed["covariates"] = self.takes("covariates")
        if self.prior != "auto":
            allowed["prior"] = self.takes("prior")
        need_likelihood = {
            "standard-errors": self.standard_errors,
            "robust": self.robust,
            "cluster-by": "cluster-by" in self.roles,
            "bootstrap": bool(self.bootstrap),
        }
        allowed |= {
            flag: model.has_likelihood for flag, is_given in need_likelihood.items() if is_given
        }
        need_classes = {"three-step": self.outcomes, "three-step-covariates": self.class_covariates}
        has_classes = model.has_likelihood and "labels" in model_flags
        allowed |= {flag: has_classes for flag, columns in need_classes.items() if columns}
        if self.diagnose:
            allowed["diagnose"] = model.has_likelihood or "labels" in model_flags
        if self.merge:
            allowed["merge"] = has_classes
        if "describe-by" in self.roles:
            allowed["describe-by"] = "labels" in model_flags
        if self.probabilities:
            allowed["probabilities"] = has_classes
        has_units = bool(model.takes(SEQUENCES) or self.sequence)
        if self.count != "rows":
            allowed["count"] = has_units
        for flag, is_allowed in allowed.items():
            if not is_allowed:
                raise typer.BadParameter(
                    f"--model {model.command} does not take it", param_hint=f"--{flag}"
                )
        if self.needs_errors and model.why_no_errors:
            raise typer.BadParameter(
                f"--model {model.command} has none: {model.why_no_errors}",
                param_hint="--standard-errors",
            )
        try:
            checked_criterion(model(), self.criterion)
        except ValueError as error:
            raise typer.BadParameter(escape_controls(error), param_hint="--criterion") from None
        _ = self.options  # raises for a value that cannot be parsed
        if self.report_cells and not self.report:
            raise typer.BadParameter("it needs --report", param_hint="--report-cells")
        if self.n_groups and self.sizes and self.n_groups > self.sizes[-1]:
            raise typer.BadParameter(
                f"-k gives {self.sizes[-1]} components, too few for that", param_hint="--groups"
            )
        if self.probabilities and not self.output:
            raise typer.BadParameter("it needs --output", param_hint="--probabilities")
        if self.bootstrap and self.sizes and len(self.sizes) < 2:
            raise typer.BadParameter(
                "it needs a range of sizes, such as -k 1..4", param_hint="--bootstrap"
            )
        for pair in self.families:
            if "=" not in pair:
                raise typer.BadParameter(f'"{pair}" is not COLUMN=NAME', param_hint="--family")


def resolve(name: str, names: Collection[str], kind: str, flag: str) -> str:
    """The one of `names` that the user means, or a usage error for `flag` if there is none."""
    if (match := find_name(name, names)) is None:
        raise typer.BadParameter(
            escape_controls(unknown_name_error(kind, name, names)), param_hint=flag
        )
    return match


def resolve_lists(lists: Iterable[str], names: Collection[str], flag: str) -> list[str]:
    """Resolve the column names in `lists`. Each item is comma-separated names, or one with a comma."""
    parts = (
        part for text in lists for part in ([text] if find_name(text, names) else text.split(","))
    )
    return list(
        dict.fromkeys(resolve(part, names, "column", flag) for part in parts if part.strip())
    )


def resolve_argument(
    argument: RowArgument, text: str, names: Collection[str]
) -> str | dict[str | int, str]:
    """The column that a row argument's flag names.

    For an argument with a value for each cell, the flag may give pairs such as height=height_error.
    """
    flag = f"--{argument.flag}"
    if argument.shape is not Shape.CELL or "=" not in text or find_name(text, names):
        return resolve(text, names, "column", flag)
    pairs = (pair.partition("=")[::2] for pair in text.split(","))
    return {
        resolve(key, names, "column", flag): resolve(name, names, "column", flag)
        for key, name in pairs
    }


def possible_names(text: str) -> list[str]:
    """Every column name that a comma-separated list may mean, before the table's names are known."""
    return [name for name in dict.fromkeys([text, *text.split(",")]) if name.strip()]


def reading_options(flags: Mapping[str, Any]) -> Options:
    """Build `Options` from the reading flags. Each `--missing` has the form [COLUMNS=]CODE,CODE."""
    codes = {
        flag: tuple(
            (name, code.strip())
            for columns, _, codes in (text.rpartition("=") for text in flags[flag] or ())
            for name in possible_names(columns) or [""]
            for code in codes.split(",")
        )
        for flag in _CODE_FLAGS
    }
    return Options(**{**flags, **codes, "compensate": flags["compensate"] is not False})


def check_missing(flags: Mapping[str, Any], names: Collection[str]) -> None:
    """Raise a usage error if `--missing` or `--not-missing` names a column that the table lacks."""
    for flag in _CODE_FLAGS:
        columns = (text.rpartition("=")[0] for text in flags[flag] or ())
        resolve_lists(columns, names, f"--{flag.replace('_', '-')}")


def parse_sizes(text: str | None) -> range | None:
    """Parse `-k`, which is a size such as 3 or a range such as 1..9."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:(?:\.\.|-|:)\s*([0-9]{1,9}))?\s*", text)
    sizes = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not sizes or sizes[0] < 1 or len(sizes) > _MAX_SIZES:
        problem = f'"{text}" is not a size such as 3, or a range of up to {_MAX_SIZES} such as 1..9'
        raise typer.BadParameter(problem, param_hint="-k")
    return sizes


def parse_prior(text: str) -> float | str | None:
    if (word := normalized_name(text)) in ("auto", "none"):
        return None if word == "none" else word
    with contextlib.suppress(ValueError):
        if 0 <= (strength := float(text)) < math.inf:
            return strength
    raise typer.BadParameter(
        f'"{escape_controls(text)}" is not auto, none or a number from 0', param_hint="--prior"
    )
