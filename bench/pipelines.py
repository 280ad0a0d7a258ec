"""Batch pipelines: small calls, Python threads and searches."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from joblib import cpu_count
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC

import mlfast
from bench import data
from bench.measure import measure, measure_in_turns
from bench.run import at_most, duration, number, seconds
from bench.svm import compare_prediction


def main(run):
    _small_fit(run)
    _threads(run)
    for name in ("svmguide1", "magic"):
        _search(run, name)
    for name in ("magic", "letter"):
        _probabilities(run, name)
    compare_prediction(run, "SVC.predict, one row of magic", slice(1), "scikit-learn", 10)
    _latency(run, "Longest pause of another thread during a fit", _longest_pause, 0.02)
    _latency(run, "Ctrl-C during a fit", _interrupt_delay, 0.2)


def _row(run, case, ours, peer, theirs, target, scores="-"):
    run.row(run.versus(case, ours, peer, theirs, target) | {"Best scores": scores})


def _small_fit(run):
    case = "LinearRegression.fit, 200 × 8"
    if run.wants(case):
        X, y = data.regression(200, 8)
        ours = measure(partial(mlfast.LinearRegression().fit, X, y))
        _row(run, case, ours, "scikit-learn", run.peer(partial(LinearRegression().fit, X, y)), 10)


def _threads(run):
    X, y = data.classification(2000, 10)

    def fit_all(threads, n_jobs):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: mlfast.SVC(n_jobs=n_jobs).fit(X, y), range(48)))

    def batches(*choices):
        return measure_in_turns([partial(fit_all, *choice) for choice in choices], 8)

    case = "48 fits of 2,000 rows, n_jobs=1, 2 threads"
    if run.wants(case):
        two, one = batches((2, 1), (1, 1))
        _row(run, case, two, "1 thread", one, 1.8)
    for threads in (2, 8):
        if run.wants(case := f"48 fits of 2,000 rows, default n_jobs, {threads} threads"):
            choices = [(1, cpu_count()), (cpu_count(), 1), (threads, 1)]
            ours, *by_hand = batches((threads, None), *choices)
            best, theirs = min(zip(choices, by_hand, strict=True), key=lambda c: c[1].seconds)
            _row(run, case, ours, "best by hand: {} threads, n_jobs={}".format(*best), theirs, 0.95)


def _search(run, name):
    case = f"SVCCV, 5 Cs × 4 gammas × 5 folds, {name}"
    if not run.wants(case, name):
        return
    X, y = run.load(name, standardise=True)
    Cs = [0.01, 0.1, 1, 10, 100]
    gammas = [factor / X.shape[1] for factor in (1 / 16, 1 / 4, 1, 4)]
    cv = StratifiedKFold(5)

    def best_score(search):
        return search.best_score_

    def grid_search(model, **options):
        search = GridSearchCV(model, {"C": Cs, "gamma": gammas}, n_jobs=-1, **options)
        start_workers = partial(GridSearchCV(model, {"C": Cs}, n_jobs=-1).fit, X[:100], y[:100])
        return run.peer(partial(search.fit, X, y), check=best_score, before=start_workers)

    def row(peer, theirs, target):
        scores = f"{number(100 * ours.value, '%')}, {number(100 * theirs.value, '%')}"
        _row(run, case, ours, f"GridSearchCV over {peer}", theirs, target, scores)

    ours = measure(partial(mlfast.SVCCV(Cs=Cs, gammas=gammas, cv=cv).fit, X, y), check=best_score)
    if len(y) < 10_000:
        row("scikit-learn", grid_search(SVC(), cv=cv), 15)
    else:  # The whole search would take many minutes, and its folds cost the same.
        one_fold = grid_search(SVC(), cv=[next(cv.split(X, y))], refit=False)
        row("scikit-learn, from 1 fold", one_fold.times(5), 15)
    row("mlfast", grid_search(mlfast.SVC(), cv=cv), 1.5)


def _probabilities(run, name):
    case = f"SVC(probability=True), 10,000 rows of {name}"
    if not run.wants(case, name):
        return
    X, y = run.load(name, standardise=True)
    train, test = (X[:10_000], y[:10_000]), (X[10_000:], y[10_000:])

    def loss(model):
        return log_loss(test[1], model.predict_proba(test[0]))

    options = {"C": 10, "gamma": 1 / X.shape[1]}
    model = mlfast.SVC(probability=True, random_state=0, **options)
    ours = measure(partial(model.fit, *train), check=loss, repeat_for=2)
    plain = measure(partial(mlfast.SVC(**options).fit, *train), repeat_for=2)
    peer = CalibratedClassifierCV(SVC(**options), ensemble=False, n_jobs=-1)
    theirs = run.peer(partial(peer.fit, *train), check=loss)
    run.row(
        {
            "Case": case,
            "mlfast": duration(ours),
            "Cost in plain fits": at_most(ours.seconds / plain.seconds, 4),
            "Log loss": number(ours.value),
            "Over CalibratedClassifierCV's": at_most(ours.value / theirs.value, 1.03),
        }
    )


def _latency(run, case, probe, bound):
    if run.wants(case):
        X, y = data.classification(60_000, 10, separation=1.0)
        fit = mlfast.SVC().fit
        warm_up = partial(fit, X[:100], y[:100])
        delay = measure(partial(probe, partial(fit, X, y)), before=warm_up, check=float).value
        verdict = "met" if delay <= bound else "**missed**"
        run.row({"Case": case, "mlfast": seconds(delay), "Target": f"{seconds(bound)} {verdict}"})


def _longest_pause(fit):
    ticks = [time.perf_counter()]
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(fit)
        while not future.done():
            time.sleep(0.001)
            ticks.append(time.perf_counter())
        future.result()
    return np.diff(ticks).max()


def _interrupt_delay(fit):
    """Return the longest wait, over signals sent at several moments of the fit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    delays = []
    for after in (0.02, 0.1, 0.3):
        start = time.perf_counter()
        threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            while True:
                fit()
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - start - after)
    return max(delays)
