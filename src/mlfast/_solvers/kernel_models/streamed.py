"""The sums that a kernel model on landmarks asks of its rows, a batch at a time.

No rows × landmarks matrix exists, and no argument or result grows with the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlfast._data.rows import in_bands, take_rows
from mlfast._data.source import Block, Sums
from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.low_rank import without_subnormals
from mlfast._kernel.operator import KernelOperator
from mlfast._kernel.tiles.planning import DOUBLE, ESTIMATE
from mlfast._linalg.dense import add_product, substitute
from mlfast._runtime.pages import mapped
from mlfast._solvers.kernel_models.losses import Loss, evaluate
from mlfast._solvers.kernel_models.passes import LandmarkPass, sketch_stride

# Rows of the sketches that exist at a time: enough for a product to run at full speed.
SKETCHED_ROWS, FEWEST_SKETCHED_ROWS = 2048, 256


class Model(NamedTuple):
    """All that a batch needs to know: z = K(X, landmarks) θ + intercept, and its loss."""

    kernel: Formula
    landmarks: Matrix
    theta: Doubles
    intercept: Doubles
    loss: Loss
    single: bool = False  # whether the entries may be float32

    def operator(self, X: Matrix, threads: int) -> KernelOperator:
        return KernelOperator(self.kernel, X, threads, ESTIMATE if self.single else DOUBLE)

    def scores(self, X: Matrix, threads: int) -> Doubles:
        expansion = self.operator(self.landmarks, threads).expansion(self.theta, threads)
        return expansion.dot(X, threads) + self.intercept

    def passes(
        self, operator: KernelOperator, X: Matrix, targets: Doubles, weights: Doubles, threads: int
    ) -> Iterator[tuple[slice, LandmarkPass]]:
        theta = np.ascontiguousarray(self.theta) if self.theta.any() else None
        model = theta, np.ascontiguousarray(self.intercept), self.loss.function
        for rows, points, columns in operator.batches(X, threads):
            yield rows, LandmarkPass(points, columns, *model, targets[rows], weights[rows], threads)


class SketchPlan(NamedTuple):
    root: Doubles | None  # L, if each row is to be whitened
    group: int  # the rows that are added into one
    hessians: int
    rough: bool = False  # whether the products may be in float32


def gradient_sums(batch: Block, model: Model) -> Sums:
    """Return the loss, its gradient in θ with the intercept's as a last row, and the rows."""
    X, y, threads = batch.X, batch.y, batch.threads
    targets, weights = model.loss.prepare(y, batch.all_weights())
    operator = model.operator(model.landmarks, threads)
    unit = weights.max() or 1
    if operator.sums_both_ways(len(model.intercept), threads):
        passes = model.passes(operator, X, targets, weights / unit, threads)
        values, gradients = zip(*(each.gradient() for _, each in passes), strict=True)
        return unit * sum(values), unit * sum(gradients), len(y)
    value, gradient, _ = evaluate(model.loss, model.scores(X, threads), targets, weights, threads)
    in_theta = model.operator(X, threads).expansion(gradient, threads).dot(model.landmarks, threads)
    return value, np.vstack([in_theta, gradient.sum(axis=0)]), len(y)


def hessian_sums(batch: Block, model: Model, plan: SketchPlan) -> Sums:
    """Return the lower triangles of Σ curvature f fᵀ, with f = (k(x), 1) or (L⁻¹ k(x), 1).

    Adding each few rows into one, with random signs, keeps the expected sum. Unlike a subsample, it
    misses no rare row. With several classes, the curvature is the diagonal of diag(p) - p pᵀ.
    """
    X, y, threads = batch.X, batch.y, batch.threads
    targets, weights = model.loss.prepare(y, batch.all_weights())
    operator = model.operator(model.landmarks, threads)
    unit = weights.max() or 1
    size = len(model.theta) + 1
    rng = np.random.default_rng(0)
    order = rng.permutation(len(y))
    signs = rng.choice([-1.0, 1.0], len(y))
    step = max(SKETCHED_ROWS // plan.hessians, FEWEST_SKETCHED_ROWS) * plan.group
    hessians = mapped(np.zeros((plan.hessians, size, size)), threads)
    # One buffer serves throughout: in a Dask worker, every fresh one is mapped page by page.
    buffer = np.empty((plan.hessians, -(-min(step, len(y)) // plan.group), sketch_stride(size)))
    flat = mapped(buffer, threads).reshape(-1)
    for start in range(0, len(y), step):
        taken = order[start : start + step]
        in_bands(lambda band: flat[band].fill(0), flat, threads)
        given = take_rows(X, taken, threads), targets[taken], weights[taken] / unit
        for rows, each in model.passes(operator, *given, threads):
            each.sketch(signs[start : start + step][rows], plan.group, rows.start, buffer)
        sketches = buffer[:, : -(-len(taken) // plan.group), :size]
        for sketch, hessian in zip(sketches, hessians, strict=True):
            if plan.root is not None:
                substitute(plan.root, without_subnormals(model.kernel, sketch[:, :-1]).T, threads)
            add_product(
                sketch.T, sketch, hessian, threads, scale=unit, lower=True, rough=plan.rough
            )
    return (hessians,)
