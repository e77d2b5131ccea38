"""Upgrades the state that was saved in an earlier file format to the present format."""

from dataclasses import replace

import numpy as np

from latentia.fitting.attribute_trees import Tree
from latentia.fitting.layout import Layout

_ARGUMENTS_BY_FLAG = {  # of format 2
    "weights": "sample_weight",
    "survey-weights": "survey_weight",
    "target": "y",
    "trials": "trials",
    "offset": "offset",
    "person": "groups",
    "sequence": "sequences",
    "censored": "censored",
}


def migrated_record(name: str, fields: dict[str, Tree], version: int) -> dict[str, Tree]:
    if version == 1 and name == "Profile":
        return fields | {"resolution": np.zeros(np.shape(fields["mean"]))}
    return fields


def migrated(state: dict[str, Tree], version: int) -> dict[str, Tree]:
    state = dict(state)
    for upgrade in (_from_version_1, _from_version_2)[max(0, version - 1) :]:
        state = upgrade(state)
    return state


def _from_version_2(state: dict[str, Tree]) -> dict[str, Tree]:
    """Upgrade a state from format 2, which kept only the row arguments that were columns, by flag."""
    notes = dict(state["_notes"])
    roles = dict(notes.pop("roles", {}))
    arguments = {name: roles[flag] for flag, name in _ARGUMENTS_BY_FLAG.items() if flag in roles}
    prefix = "censored "
    if masks := {key.removeprefix(prefix): roles[key] for key in roles if key.startswith(prefix)}:
        arguments["censored"] = masks
    return state | {
        "_notes": notes | {"time": roles.get("time"), "compensate": False},
        "_arguments": arguments,
    }


def _from_version_1(state: dict[str, Tree]) -> dict[str, Tree]:
    """Upgrade a state from format 1.

    There, k-means and factor models have a profile and no layout, and a chain's structural zeros
    are outside its layout.
    """
    schema = state.pop("_schema")
    if "_profile" in state:
        state["_layout"] = Layout(
            schema, ("gaussian",) * len(schema.columns), state.pop("_profile")
        )
    if "_sizes" in state:
        state["_shares"] = state["_sizes"] / state.pop("_sizes").sum()
    if "_allowed" in state and not (allowed := state.pop("_allowed")).all():
        zeros = {"transmat_": ~allowed[:-1], "startprob_": ~allowed[-1]}
        state["_layout"] = replace(state["_layout"], zeros=zeros)
    state["_objective"] = -state["inertia_"] if "inertia_" in state else state["log_likelihood_"]
    state["_mean_trace"] = np.array(state.get("lower_bounds_", state["trace_"] / state["_weight"]))
    return state | {"_warnings": [], "_row_weight": 1.0, "_objection": "", "_flaw": ""}
