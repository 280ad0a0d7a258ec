"""SVMs at scale: Gaussian kernel, tol 1e-3, default cache. `bench.released` has the ratios."""

from functools import partial
from typing import NamedTuple

import numpy as np

import mlfast
from bench import data, oracles
from bench.measure import measure
from bench.run import duration, error, memory


class Case(NamedTuple):
    title: str
    name: str
    rows: int  # to train on
    C: float
    gamma: float
    columns: int | None = None  # how many of the first to keep and standardise

    def load(self, run):
        """Return all the rows, with the training rows first."""
        if self.name == "mnist":  # it has a standard split
            with np.load(data.path(run.directory, self.name)) as arrays:
                return arrays["X"] / 255, arrays["y"]
        X, y = run.load(self.name)
        if self.columns:
            X = data.standardised(X[:, : self.columns])
        else:
            X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
        return X, y == 2 if self.name == "covtype" else y > 0


COVTYPE = Case("covtype, 464,810 rows", "covtype", 464_810, 32, 32)
MNIST = Case("mnist, 60,000 rows", "mnist", 60_000, 10, 0.02)
CASES = [
    Case("covtype, a tenth", "covtype", 46_481, 32, 32),
    COVTYPE,
    Case("covtype, 200,000 × 10", "covtype", 200_000, 1, 1, columns=10),
    Case("flights, 250,000 rows", "flights", 250_000, 1, 0.125, columns=8),
    MNIST,
]


def main(run):
    for case in CASES:
        if run.wants(case.title, case.name):
            _row(run, case, *case.load(run))


def _row(run, case, X, y):
    train, rest = slice(case.rows), slice(case.rows, None)

    def check(model):
        gap = oracles.svc_gap(model, X[train], y[train])
        return len(model.support_), model.score(X[rest], y[rest]), gap

    model = mlfast.SVC(C=case.C, gamma=case.gamma)
    fit = measure(partial(model.fit, X[train], y[train]), check=check, repeat_for=0)
    vectors, accuracy, gap = fit.value
    run.row(
        {
            "Case": case.title,
            "Fit": duration(fit),
            "Peak": memory(fit),
            "Vectors": f"{vectors:,}",
            "Right on the rest": f"{accuracy:.2%}",
            "Gap": error(gap, 2 * model.tol),
        }
    )
