"""Adds the option `prior` to the definitions of models that have a likelihood."""

from dataclasses import dataclass
from typing import Literal

from latentia.engine.result import check_amount
from latentia.engine.thread_pool import Pool
from latentia.families.prior import PARTS, Prior
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Definition

PriorOption = float | Literal["auto"] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class LikelihoodDefinition(Definition):
    """A definition that takes the option `prior`."""

    prior: PriorOption = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior is not None and not self.has_auto_prior:
            check_amount("prior", self.prior, alternative='"auto", None or ')

    @property
    def has_auto_prior(self) -> bool:
        return isinstance(self.prior, str) and self.prior == "auto"

    def first_prior(self, data: Dataset, pool: Pool, *, is_started: bool) -> Prior:
        no_prior = super().first_prior(data, pool, is_started=is_started)
        if self.prior == "auto":
            return no_prior._replace(spreads=float(not is_started), counts=1.0)
        return no_prior._replace(**dict.fromkeys(PARTS, float(self.prior or 0)))
