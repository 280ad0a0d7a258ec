"""SVM: Gaussian kernel, tol 1e-3."""

import math
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy import sparse

import mlfast
from bench import data, oracles
from bench.measure import Measurement, measure
from bench.run import at_least, duration, error, memory, number, speedup

TOL = 1e-3
MEAN_TARGETS = {"scikit-learn": 20, "intelex": 6}
BEST_PEER_TARGET = 1.5
# CSR takes three times the bytes of a float32 entry, and loses on anything denser than this.
SPARSE_DENSITY = 0.25
# Seconds after which a peer is stopped. Its ratio is then a lower bound, and so is the mean.
PATIENCE = 30
DEFAULT_CACHE_BYTES = 200 * 2**20


class Case(NamedTuple):
    name: str
    C: float
    gamma: float
    standardise: bool = False
    estimator: str = "SVC"

    def model(self, module, **options):
        return getattr(module, self.estimator)(C=self.C, gamma=self.gamma, tol=TOL, **options)


MAGIC = Case("magic", 10, 0.1, standardise=True)
CASES = [
    MAGIC,
    Case("htru2", 10, 0.125, standardise=True),
    Case("electricity", 10, 1 / 6, standardise=True),
    Case("cod_rna_scaled", 8, 0.125),
    Case("ijcnn1", 32, 2),
    Case("a9a", 1, 0.05),
    Case("w8a", 8, 0.05),
    Case("mnist_10k", 10, 3e-7),
    Case("svmguide1", 10, 0.25, standardise=True),
    Case("letter", 10, 0.25, standardise=True),
    Case("usps", 10, 0.008),
    Case("reuters_moneyfx", 10, 1),
    Case("california_housing", 3, 0.25, standardise=True, estimator="SVR"),
]


def main(run):
    ratios = [_compare(run, case) for case in CASES if run.wants(case.name, case.name)]
    for peer, target in MEAN_TARGETS.items():
        if ratios and not math.isnan(ratios[0][peer].seconds):
            mean = geometric_mean(ratio[peer].seconds for ratio in ratios)
            is_bound = any(ratio[peer].stopped for ratio in ratios)
            complete = len(ratios) == len(CASES)
            if complete:
                run.ratios.append({"case": "SVM fit, geometric mean", "peer": peer, "ratio": mean})
            run.row(
                {
                    "Geometric mean": f"{len(ratios)} of {len(CASES)} cases",
                    "Peer, at its defaults": peer,
                    "Ratio": "> " * is_bound + number(mean, "×"),
                    "Target": at_least(mean if complete else math.nan, target),
                }
            )
    _unopposed(run, "htru2, C = 1000", Case("htru2", 1000, 0.125, standardise=True))
    _unopposed(run, "skin, a tenth", Case("skin", 10, 1, standardise=True), rows=24_506)
    _unopposed(run, "skin, whole", Case("skin", 10, 1, standardise=True))
    compare_prediction(run, "SVC.predict, 19,020 rows of magic", slice(None), "intelex", 4)


def load(run, case, rows=None):
    X, y = run.load(case.name, standardise=case.standardise, rows=rows)
    if case.name == "mnist_10k":
        y = y % 2
    return X, data.standardised(y) if case.estimator == "SVR" else y


def _fit(case, X, y):
    """Measure mlfast's fit, and return it with the cells that describe the model."""
    gap = oracles.svr_gap if case.estimator == "SVR" else oracles.svc_gap
    ours = measure(
        partial(case.model(mlfast).fit, X, y),
        check=lambda model: (len(model.support_), gap(model, X, y)),
    )
    return ours, {
        "Support vectors": f"{ours.value[0]:,}",
        "KKT gap": error(ours.value[1], 2 * TOL),
    }


def _compare(run, case):
    """Print a row, and return each peer's time at its defaults, in units of mlfast's."""
    X, y = load(run, case)
    ours, quality = _fit(case, X, y)
    modules = {peer: run.library(peer, ".svm") for peer in MEAN_TARGETS}
    defaults = {
        peer: run.peer(module and partial(case.model(module).fit, X, y), limit=PATIENCE)
        for peer, module in modules.items()
    }
    setting, best = _best_setting(case, X, y, modules, defaults)
    cells = {"Case": case.name, "mlfast": duration(ours)}
    for peer, theirs in defaults.items():
        cells |= {peer: duration(theirs), f"Ratio to {peer}": speedup(ours, theirs)}
    cells |= {
        "Best peer setting": setting,
        "Ratio to it": speedup(ours, best),
        "Target": at_least(best.seconds / ours.seconds, BEST_PEER_TARGET),
    }
    run.row(cells | quality | {"Peak": memory(ours)})
    return {peer: theirs.times(1 / ours.seconds) for peer, theirs in defaults.items()}


def _best_setting(case, X, y, modules, defaults):
    """Try each peer with a large cache and on CSR, and stop a try once it cannot be the best."""
    tried = {peer: defaults[peer] for peer, module in modules.items() if module}
    if not tried:
        return "-", Measurement()
    inputs = {}  # the likeliest to win come first, which cuts the others short
    if not sparse.issparse(X) and np.count_nonzero(X) < SPARSE_DENSITY * X.size:
        inputs["CSR, cache 4000"] = sparse.csr_matrix(X)
    # The default cache may already hold the float32 matrix of the largest pair of classes.
    classes = [len(y)] if case.estimator == "SVR" else np.unique(y, return_counts=True)[1]
    if 4 * sum(sorted(classes)[-2:]) ** 2 > DEFAULT_CACHE_BYTES:
        inputs["cache 4000"] = X
    for peer in sorted(tried, key=lambda peer: tried[peer].seconds):
        for label, rows in inputs.items():
            fit = partial(case.model(modules[peer], cache_size=4000).fit, rows, y)
            result = measure(fit, limit=min(other.seconds for other in tried.values()))
            if not result.stopped:
                tried[f"{peer}, {label}"] = result
    setting = min(tried, key=lambda name: tried[name].seconds)
    return f"{duration(tried[setting])}: {setting}", tried[setting]


def _unopposed(run, label, case, rows=None):
    if run.wants(label, case.name):
        ours, quality = _fit(case, *load(run, case, rows))
        run.row({"Case": label, "mlfast": duration(ours)} | quality | {"Peak": memory(ours, 1000)})


def compare_prediction(run, label, rows, peer, target):
    """Time the prediction of `rows` of magic, by models fitted to its first 10,000."""
    if not run.wants(label, "magic"):
        return
    X, y = load(run, MAGIC)

    def predict(module):
        if not module:
            return Measurement()
        model = MAGIC.model(module)
        fit = partial(model.fit, X[:10_000], y[:10_000])
        return measure(partial(model.predict, X[rows]), before=fit, check=np.asarray)

    ours, theirs = predict(mlfast), predict(run.library(peer, ".svm"))
    agreement = math.nan if math.isnan(theirs.seconds) else np.mean(ours.value == theirs.value)
    run.row(
        run.versus(label, ours, peer, theirs, target)
        | {"Same labels": number(100 * agreement, "%"), "Peak": memory(ours)}
    )
