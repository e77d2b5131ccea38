"""The commands and their flags.

The code that does the work is imported only once the flags are read, so that `--help` is quick.
"""

import atexit
import gc
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latentia.cli.errors import guarded
from latentia.cli.help import GroupedCommand

if TYPE_CHECKING:
    from latentia.data.row_arguments import RowArgument


def _expand_user(path: Path | None) -> Path | None:
    """Expand a leading ~, which a shell leaves as it is in --save=~/model.lt."""
    return path and Path(os.path.expanduser(path))


def file_option(metavar: str, text: str, *names: str) -> Any:
    return option(metavar, text, *names, callback=_expand_user)


def option(metavar: str, text: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, **details)


Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help='CSV, xlsx, Parquet, SPSS, Stata, .npy or a folder; "-" is standard input.',
    ),
]
Saved = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from fit --save.")]
Output = Annotated[
    Path | None,
    file_option(
        "FILE", "Write the table with each row's result, as CSV, xlsx or Parquet.", "--output", "-o"
    ),
]
Probabilities = Annotated[
    bool, typer.Option("--probabilities", help="Add the probability of every group to --output.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]
Sheet = Annotated[str | None, option("NAME", "A workbook's sheet, by name or number.")]
Encoding = Annotated[str, option("NAME", "The encoding of a text file, if it is not UTF-8.")]
Separator = Annotated[
    str | None, option("CHAR", 'The separator between cells: a character, "tab" or "space".')
]
Decimal = Annotated[str | None, option("MARK", 'The decimal mark: "." or ",".')]
Header = Annotated[
    int | None, option("LINE", "The line that has the columns' names; 0 if there is none.", min=0)
]
Missing = Annotated[list[str] | None, option("[COLUMN=]A,B", "Codes for no answer, such as -99.")]
NotMissing = Annotated[
    list[str] | None, option("[COLUMN=]A,B", "Real values that look like codes for no answer.")
]
Compensate = Annotated[
    bool | None,
    typer.Option(
        "--compensate/--no-compensate",
        show_default=False,
        help="Whether to apply an FCS file's spillover matrix; by default, yes.",
    ),
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace files that this command did not write.")
]
Time = Annotated[
    str | None,
    option(
        "COLUMN", 'For a series: its dates or times, or "none". By default, its dates or years.'
    ),
]


def _reading_flags(context: typer.Context) -> dict[str, Any]:
    """The values of the flags that say how to read a file, by name."""
    return {
        name: context.params[name]
        for name in (
            "sheet",
            "encoding",
            "separator",
            "decimal",
            "header",
            "missing",
            "not_missing",
            "compensate",
        )
    }


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"latentia {version('latentia')}")
        raise typer.Exit


def latentia(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Find the hidden structure in a table, by expectation-maximization.

    \b
    Examples:
      latentia fit penguins.csv
      latentia fit penguins.csv -k 3 --save model.lt --report report.html
      latentia predict model.lt new.csv --output groups.csv
    """


def fit(
    context: typer.Context,
    files: Files,
    k: Annotated[
        str | None,
        option(
            "N|A..B",
            "The number of groups, states or factors, or a range to compare. By "
            "default it is chosen.",
            "-k",
        ),
    ] = None,
    columns: Annotated[list[str] | None, option("A,B", "Fit these columns only.")] = None,
    ignore: Annotated[list[str] | None, option("A,B", "Leave these columns out.")] = None,
    family: Annotated[
        list[str] | None,
        option(
            "COLUMN=NAME",
            "A column's distribution: gaussian, amount, student, categorical, "
            "poisson, negative_binomial, "
            "zero_inflated_poisson, multinomial, gamma, weibull, lognormal or "
            "von_mises_fisher.",
        ),
    ] = None,
    compare: Annotated[
        str | None,
        option(
            "COLUMN", "Compare the groups with known classes in this column, which is not fitted."
        ),
    ] = None,
    covariates: Annotated[
        list[str] | None,
        option(
            "A,B", "Columns that predict the group, or a change of state, and are not modelled."
        ),
    ] = None,
    describe_by: Annotated[
        str | None,
        option("COLUMN", "Quote this column, which is not fitted, for each group's typical rows."),
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Join components that overlap into groups.")
    ] = False,
    groups: Annotated[
        int | None,
        option("N", "Join overlapping components until this many groups are left.", min=1),
    ] = None,
    flag: Annotated[
        float | None,
        option(
            "RATE",
            "Mark the most unusual rows in --output. With 0.01, about 1% of normal "
            "rows are marked.",
        ),
    ] = None,
    time: Time = None,
    prior: Annotated[
        str,
        option(
            "auto|none|N",
            "The prior that steadies small groups. By default it is kept if "
            "needed; none removes it.",
        ),
    ] = "auto",
    effort: Annotated[
        str, option("auto|quick|thorough", "How many starts to try for the best fit.")
    ] = "auto",
    standard_errors: Annotated[
        bool, typer.Option("--standard-errors", help="Add standard errors and intervals.")
    ] = False,
    robust: Annotated[
        bool, typer.Option("--robust", help="Add robust (sandwich) standard errors.")
    ] = False,
    diagnose: Annotated[
        bool,
        typer.Option(
            "--diagnose",
            help="Add measures of fit, and check that the groups come back in resampled rows.",
        ),
    ] = False,
    three_step: Annotated[
        list[str] | None,
        option("A,B", "Compare the groups on these outcomes, which are not fitted."),
    ] = None,
    three_step_covariates: Annotated[
        list[str] | None,
        option("A,B", "Predict the group from these columns, which are not fitted."),
    ] = None,
    bootstrap: Annotated[
        int,
        option("N", "Test each number of groups against one fewer, on N simulated tables.", min=0),
    ] = 0,
    criterion: Annotated[
        str,
        option(
            "NAME",
            "What chooses -k: groups (the default for a mixture with no -k), bic, "
            "aic, sabic, caic or icl.",
        ),
    ] = "auto",
    count: Annotated[
        str,
        option("rows|persons", "What BIC takes as the sample size, if persons have several rows."),
    ] = "rows",
    no_standardize: Annotated[
        bool,
        typer.Option(
            "--no-standardize", help="Do not rescale the columns for models such as k-means."
        ),
    ] = False,
    seed: Annotated[int, option("N", "The seed of the random starts; 0 by default.", min=0)] = 0,
    output: Output = None,
    probabilities: Probabilities = False,
    tables: Annotated[
        Path | None, file_option("FILE.xlsx", "Write every table to a workbook.")
    ] = None,
    save: Annotated[
        Path | None, file_option("MODEL", "Save the model, for latentia predict.")
    ] = None,
    start: Annotated[
        Path | None, file_option("MODEL", "Refit a saved model, and keep its groups' numbers.")
    ] = None,
    report: Annotated[
        Path | None, file_option("PAGE.html", "Write a report with pictures, as one page.")
    ] = None,
    report_cells: Annotated[
        bool, typer.Option("--report-cells", help="Let the report quote cells of single rows.")
    ] = False,
    force: Force = False,
    as_json: Json = False,
    details: Annotated[
        bool, typer.Option("--details", help="Print every table, and not only the main ones.")
    ] = False,
    checkpoint: Annotated[
        Path | None,
        file_option("FILE", "Record progress in this file, so that the same command can resume."),
    ] = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Fit on a running Dask cluster.")] = None,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    missing: Missing = None,
    not_missing: NotMissing = None,
    compensate: Compensate = None,
    **declared: Any,
) -> None:
    """Fit a model to a table, and say what was found.

    \b
    Examples:
      latentia fit penguins.csv
      latentia fit penguins.csv -k 3 --ignore year --compare species
      latentia fit visits.xlsx --family visits=poisson --output groups.csv
      latentia fit points.parquet --model kmeans -k 20
      latentia fit sensors.csv --model hmm --sequence machine
      latentia fit growth.csv --model regression --target height --person child
      latentia fit prices.csv --model regression --target price --standard-errors
    """
    from latentia.cli.request import Request, parse_prior, parse_sizes, resolve
    from latentia.definitions.catalogue import CATALOGUE, commands
    from latentia.engine.model import EFFORTS
    from latentia.fitting.saving import load

    models = commands()
    model = models[resolve(declared.pop("model"), models, "model", "--model")]
    model_flags = {
        name.replace("_", "-"): value
        for name, value in declared.items()
        if value not in (None, False, [], ())
    }
    roles = {flag: model_flags.pop(flag) for flag in _column_flags() if flag in model_flags}
    fields: dict[str, Any] = {
        "files": files,
        "start": start,
        "model": model,
        "sizes": parse_sizes(k),
        "flags": model_flags,
        "columns": columns or [],
        "ignore": ignore or [],
        "families": family or [],
        "roles": roles
        | {
            flag: name
            for flag, name in (
                ("compare", compare),
                ("describe-by", describe_by),
            )
            if name is not None
        },
        "time": time,
        "covariates": covariates or [],
        "prior": parse_prior(prior),
        "effort": resolve(effort, EFFORTS, "effort", "--effort"),
        "standard_errors": standard_errors,
        "merge": merge or bool(groups),
        "n_groups": groups,
        "flag_rate": flag,
        "robust": robust,
        "diagnose": diagnose,
        "outcomes": three_step or [],
        "class_covariates": three_step_covariates or [],
        "criterion": criterion.strip().lower(),
        "count": resolve(count, ("rows", "persons"), "thing to count", "--count"),
        "bootstrap": bootstrap,
        "probabilities": probabilities,
        "tables": tables,
        "standardize": not no_standardize,
        "seed": seed,
        "output": output,
        "save": save,
        "report": report,
        "report_cells": report_cells,
        "force": force,
        "as_json": as_json,
        "details": details,
        "checkpoint": checkpoint,
        "scheduler": scheduler,
    }
    with guarded() as messages:
        from latentia.cli.fitting import run

        if start:
            from latentia.cli.refitting import request_fields

            fields = request_fields(load(start, CATALOGUE), fields)
        run(Request(**fields), _reading_flags(context), messages)


def predict(
    context: typer.Context,
    saved: Saved,
    files: Files,
    output: Output = None,
    probabilities: Probabilities = False,
    force: Force = False,
    time: Time = None,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    missing: Missing = None,
    not_missing: NotMissing = None,
    compensate: Compensate = None,
    **columns: str | None,
) -> None:
    """Give each row of a table its group under a saved model.

    \b
    Example:
      latentia predict model.lt new.csv --output groups.csv
    """
    with guarded() as messages:
        from latentia.cli import saved_model

        saved_model.predict(
            saved_model.Job(saved, files, output, force, time, _reading_flags(context), columns),
            messages,
            probabilities,
        )


def impute(
    context: typer.Context,
    saved: Saved,
    files: Files,
    output: Output = None,
    force: Force = False,
    time: Time = None,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    missing: Missing = None,
    not_missing: NotMissing = None,
    compensate: Compensate = None,
    **columns: str | None,
) -> None:
    """Fill the empty cells of a table from a saved model.

    \b
    Example:
      latentia impute model.lt survey.csv --output filled.csv
    """
    with guarded() as messages:
        from latentia.cli import saved_model

        saved_model.impute(
            saved_model.Job(saved, files, output, force, time, _reading_flags(context), columns),
            messages,
        )


def forecast(
    context: typer.Context,
    saved: Saved,
    files: Files,
    steps: Annotated[int, option("N", "How many steps to forecast; 1 by default.", min=1)] = 1,
    level: Annotated[
        float, option("P", "The probability of the intervals; 0.95 by default.")
    ] = 0.95,
    output: Output = None,
    force: Force = False,
    time: Time = None,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    missing: Missing = None,
    not_missing: NotMissing = None,
    compensate: Compensate = None,
    **columns: str | None,
) -> None:
    """Forecast the steps after a series, with their dates and intervals.

    \b
    Example:
      latentia forecast model.lt sales.csv --steps 12
    """
    with guarded() as messages:
        from latentia.cli import forecasting, saved_model

        job = saved_model.Job(saved, files, output, force, time, _reading_flags(context), columns)
        forecasting.forecast(job, messages, steps, level)


def show(saved: Saved, as_json: Json = False) -> None:
    """Describe a saved model.

    \b
    Example:
      latentia show model.lt
    """
    with guarded():
        from latentia.cli import saved_model

        saved_model.show(saved, as_json)


def compile_kernels(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL]...", help="Values of --model; all of them by default."),
    ] = None,
) -> None:
    """Compile the numerical code now, as for a container's image.

    \b
    Otherwise the first fit of each kind does. Example:
      latentia compile mixture kmeans
    """
    from latentia.cli import compiling
    from latentia.cli.request import resolve
    from latentia.definitions.catalogue import commands

    names = [resolve(name, commands(), "model", "MODEL") for name in models or commands()]
    with guarded() as messages:
        compiling.run(names, messages)


def _column_flags() -> dict[str, "RowArgument"]:
    """The row arguments of the catalogue's models, by flag. Every command has `--time` already."""
    from latentia.definitions.catalogue import commands

    declared = (argument for model in commands().values() for argument in model.row_arguments)
    return {argument.flag: argument for argument in declared if argument.flag not in ("", "time")}


def _column_option(argument: "RowArgument") -> Any:
    metavar = "[FOR=]COLUMN,..." if argument.shape.name == "CELL" else "COLUMN"
    return Annotated[str | None, option(metavar, argument.help)]


def _saved_model_signature(command: Callable[..., None]) -> inspect.Signature:
    """The signature of a command on a saved model, with a flag for each row argument that it may need."""
    added = [
        inspect.Parameter(
            flag.replace("-", "_"),
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None,
            annotation=_column_option(argument),
        )
        for flag, argument in _column_flags().items()
        if argument.needed_by
    ]
    return inspect.Signature([*[*inspect.signature(command).parameters.values()][:-1], *added])


def _with_signature(
    command: Callable[..., None], signature: inspect.Signature
) -> Callable[..., None]:
    """The command as Typer should see it, with the flags of this signature."""

    def wrapper(**flags: Any) -> None:
        command(**flags)

    vars(wrapper)["__signature__"] = signature
    wrapper.__annotations__ = {p.name: p.annotation for p in signature.parameters.values()}
    return wrapper


def _fit_signature() -> inspect.Signature:
    """The signature of `fit`, with `--model` and the flags that the catalogue's models declare."""
    from latentia.definitions.catalogue import commands

    models = commands()
    flags: dict[str, tuple[Any, object]] = {
        "model": (
            Annotated[
                str,
                option(
                    "NAME", f"The kind of model: {', '.join(models)}. The first is the default."
                ),
            ],
            "mixture",
        )
    }
    for flag, argument in _column_flags().items():
        flags[flag] = _column_option(argument), None
    for definition in models.values():
        for name, _, text, metavar, *_, is_repeated in definition.flags:
            switch = Annotated[bool, typer.Option(f"--{name}", help=text)], False
            flags[name] = (
                (Annotated[str | None, option(metavar, text)], None) if metavar else switch
            )
            if is_repeated:
                flags[name] = Annotated[list[str] | None, option(metavar, text)], None
    parameter_kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    added = (
        inspect.Parameter(
            name.replace("-", "_"), parameter_kind, default=default, annotation=annotation
        )
        for name, (annotation, default) in flags.items()
    )
    common = [*inspect.signature(fit).parameters.values()][:-1]
    return inspect.Signature([*common, *added])


def make_app(*, with_models: bool = True) -> typer.Typer:
    """Build the Typer app. `with_models=False` skips the catalogue of models.

    A bare `--help` should not wait for it.
    """

    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(latentia)
    for command in (fit, predict, impute, forecast):
        signature = inspect.Signature()
        if with_models:
            signature = _fit_signature() if command is fit else _saved_model_signature(command)
        kind = GroupedCommand if command is fit and with_models else None
        app.command(command.__name__, cls=kind, help=command.__doc__)(
            _with_signature(command, signature)
        )
    app.command()(show)
    app.command("compile")(compile_kernels)
    return app


def main() -> None:
    # Imports make a great many lasting objects. Searching them for garbage, as they come and
    # again at exit, would take a third of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A notebook passes on its Matplotlib backend, which may not be installed here.
    os.environ.pop("MPLBACKEND", None)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal cannot show is no failure
            stream.reconfigure(errors="backslashreplace")
    make_app(with_models=bool({"fit", "predict", "impute", "forecast"} & {*sys.argv}))(
        prog_name="latentia"
    )
