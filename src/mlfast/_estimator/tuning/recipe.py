"""What a fit has learned beside its coefficients, from which a refit only has to solve."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles, Indices
from mlfast._estimator.records import Report
from mlfast._estimator.tuning.joint import Task
from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._model.state import State
from mlfast._model.terms import JointTerm, TermSum
from mlfast._solvers.widths.learning import Learned


class TermRecipe(NamedTuple):
    """The term adds weight × (slope × its sum + bias) to the scores that the loss sees."""

    learned: Learned
    widths: Doubles
    is_by_squares: bool
    slope: float
    bias: Doubles
    weight: float

    @property
    def task(self) -> Task:
        return Task(self.learned, self.is_by_squares)

    def finish(self, term: JointTerm) -> JointTerm:
        term = term.with_scores(lambda values: self.slope * values)
        return term._replace(intercept=term.intercept + self.bias, weight=self.weight)


class Recipe(NamedTuple):
    """The terms are those of the model, in its order.

    Attributes
    ----------
    purpose : the kernel that was asked for, the likelihood, its scores, and what is held out
    variances : those of the additive term's parts
    rows, error : the rows of the table that had the trial, and the error on those held out
    fingerprints : those of some of its rows
    learned_rows : the rows of the sample from which the kernels were learned
    """

    purpose: str
    terms: list[TermRecipe]
    additive_weight: float
    intercept: Doubles
    variances: Doubles
    rows: int
    error: float
    fingerprints: NDArray[np.int64]
    learned_rows: int = 0

    def state(self) -> dict[str, Any]:
        """Return all but the kernels and the embeddings, which the model has."""
        terms = [term._asdict() for term in self.terms]
        for term in terms:
            _, _, term["alpha"], term["error"] = term.pop("learned")
        return self._asdict() | {"terms": terms}

    @classmethod
    def from_state(cls, state: dict[str, Any], record: TermSum) -> Recipe:
        terms = []
        for stored, term in zip(state["terms"], record.terms, strict=True):
            own = dict(stored)
            kernel = RADIAL_KERNELS[term.kernel].of_unit_width()
            learned = Learned(kernel, term.embedding, own.pop("alpha"), own.pop("error"))
            terms.append(TermRecipe(learned, **own))
        return cls(**state)._replace(terms=terms)

    @staticmethod
    def check(state: State, name: str, terms: int, features: int) -> None:
        state.fields(name)
        state.instance(f"{name}.purpose", str)
        state.number(f"{name}.additive_weight")
        scores = len(state.array(f"{name}.intercept", None))
        state.require(name, (state.array(f"{name}.variances", None) > 0).all())
        state.count(f"{name}.rows")
        state.count(f"{name}.learned_rows")
        state.require(name, len(state.array(f"{name}.fingerprints", None, kinds="i")))
        state.instance(f"{name}.error", float)
        stored = state.instance(f"{name}.terms", list)
        state.require(name, len(stored) == terms)
        for term in stored:
            state.unchecked[name] = term
            state.fields(name)
            state.require(name, min(state.number(f"{name}.{n}") for n in ("alpha", "error")) > 0)
            state.require(
                name, not np.isnan(state.array(f"{name}.widths", features, finite=False)).any()
            )
            state.instance(f"{name}.is_by_squares", bool)
            state.number(f"{name}.slope")
            state.array(f"{name}.bias", scores)
            state.number(f"{name}.weight")


class HeldOut(NamedTuple):
    """Rows of the sample, and the scores of a model that did not see them."""

    rows: Indices
    scores: Doubles


class Tuned(NamedTuple):
    """A fitted model. A refit that had no trial has no `held` rows."""

    record: TermSum
    recipe: Recipe
    report: Report
    held: HeldOut | None = None
