"""Lists the flags of `latentia fit` under headings, with the everyday ones first."""

from typing import Any

from typer.core import TyperCommand

_OTHERS = "For particular models"  # takes every flag that no heading names
_HEADINGS = {
    "Everyday": "-k --model --columns --ignore --output --report --save --details --help",
    "Checking the answer": "--diagnose --compare --describe-by --flag",
    "More output": "--probabilities --tables --json --report-cells --force",
    "Reading the file": "--sheet --encoding --separator --decimal --header "
    "--missing --not-missing --compensate",
    "What the columns are": "--family --weights --survey-weights --labels "
    "--censored --covariates --arcsinh",
    "Shapes of groups": "--covariance --outliers --merge --groups --metric --no-standardize",
    "Regression": "--target --trials --offset --person --shared --shared-variance "
    "--random-effects --zero-covariates",
    "Series": "--time --sequence --trend --seasonal --lags --initial --n-mix",
    _OTHERS: "",
    "Standard errors and tests": "--standard-errors --robust --cluster-by "
    "--three-step --three-step-covariates --bootstrap",
    "The search": "--start --criterion --count --effort --prior --seed",
    "Large jobs": "--checkpoint --scheduler --device",
}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        by_flag = {flag: parameter for parameter in parameters for flag in parameter.opts}
        sections = {"Arguments": [p for p in parameters if p.param_type_name == "argument"]}
        sections |= {
            heading: [by_flag[flag] for flag in flags.split()]
            for heading, flags in _HEADINGS.items()
        }
        listed = [parameter for section in sections.values() for parameter in section]
        sections[_OTHERS] = [parameter for parameter in parameters if parameter not in listed]
        for heading, section in sections.items():
            with formatter.section(heading):
                formatter.write_dl([parameter.get_help_record(ctx) for parameter in section])
