"""Write a model of each kind to a folder, as a file and as a pickle, with what it predicts.

When a format is released, run `python -m tests.make_saved_models tests/saved/format-N` on that
commit. Those files are never written again: they prove that users' models still open.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import make_pipeline

import mlfast
from tests.catalogue import NAMES, fitted, outputs
from tests.catalogue import X as CATALOGUE_X


def special_cases():
    """Return the model, X, y and weights of each fit whose state the catalogue does not show.

    The values use every bit, so that a search of a file's bytes finds them only where they are.
    """
    rng = np.random.RandomState(0)  # whose stream no release of NumPy changes
    tall = rng.normal(size=(40, 3)) + np.array([1000, 0, 0])
    y = tall[:, 1] + rng.normal(size=40)
    wide = rng.normal(size=(8, 66))
    thinned = sparse.csr_array(wide * (wide > 0))
    keyed = np.column_stack([np.arange(40) % 3, tall])
    with_lone_row = keyed.copy()
    with_lone_row[7, 0] = 3
    collinear = keyed.copy()  # which the groups' own solver leaves to an ordinary fit
    collinear[::3, 3] = collinear[::3, 2] + 1e-7 * collinear[::3, 3]
    scaled_ridge = make_pipeline(mlfast.FeatureScaler(), mlfast.Ridge())

    def grouped(estimator, X=keyed, y=y, **options):
        return mlfast.GroupedModel(estimator, by=0, **options), X, y, None

    return {
        "LinearRegression-tall": (mlfast.LinearRegression(), tall, y, None),
        "LinearRegression-weighted": (mlfast.LinearRegression(), tall, y, rng.uniform(1, 2, 40)),
        "LinearRegression-wide": (mlfast.LinearRegression(), wide, y[:8], None),
        "Ridge-sparse": (mlfast.Ridge(), thinned, y[:8], np.arange(8.0) % 4),
        "GroupedModel-LinearRegression": grouped(mlfast.LinearRegression(), collinear),
        "GroupedModel-Ridge": grouped(mlfast.Ridge(), with_lone_row, fallback="all"),
        "GroupedModel-FeatureScaler": grouped(mlfast.FeatureScaler(), y=None),
        "GroupedModel-Pipeline": grouped(scaled_ridge),
        "GroupedModel-RidgeCV": grouped(mlfast.RidgeCV()),
        "GroupedModel-KernelRidge": grouped(mlfast.KernelRidge()),
        "GroupedModel-SVR": grouped(mlfast.SVR()),
        "GroupedModel-SVC": grouped(mlfast.SVC(), with_lone_row, y > 0),
        "GroupedModel-LinearSVC": grouped(mlfast.LinearSVC(), y=y > 0),
        "GroupedModel-LogisticRegression": grouped(
            mlfast.LogisticRegression(), with_lone_row, y > 0
        ),
        "GroupedModel-multiclass": grouped(
            mlfast.LogisticRegression(), with_lone_row, np.digitize(y, [-0.5, 0.5])
        ),
    }


def raw_tables():
    """Return the model, X and y of the self-tuning fits that store levels, periods and cells."""
    rng, rows = np.random.RandomState(0), 240
    hours = np.arange(rows)
    frame = pd.DataFrame(
        {
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"),
            "sent": pd.date_range("2024-03-27", periods=rows, freq="h", tz="Europe/Paris"),
            "hour": hours,
            "town": rng.choice(["Ayr", "Bath", None], rows),
            "shop": pd.Categorical(rng.randint(30, size=rows)),
            "price": [f"${value:,.2f}" for value in rng.uniform(500, 2000, rows)],
            "size": np.where(rng.rand(rows) < 0.1, np.nan, rng.normal(size=rows)),
        }
    )
    due = frame.when.dt.as_unit("us") + pd.to_timedelta(hours % 7, "h").as_unit("us")
    frame["due"] = due.mask(hours % 20 == 3, pd.Timestamp("9999-12-31"))
    z = np.sin(hours * 2 * np.pi / 10) + (frame.town == "Ayr") + frame["size"].fillna(0) / 2
    long = rng.uniform(size=(6001, 2))
    regressor = partial(mlfast.KernelRegressor, random_state=0)
    return {
        "KernelRegressor-frame": (regressor(), frame, z + rng.normal(0, 0.1, rows)),
        "KernelRegressor-counts": (regressor(), frame, rng.poisson(np.exp(z))),
        "KernelClassifier-frame": (
            mlfast.KernelClassifier(random_state=0),
            frame,
            np.array(["low", "middle", "high"])[np.digitize(z, [0, 1])],
        ),
        "KernelRegressor-cells": (
            regressor(kernel="laplacian"),
            long,
            np.sin(60 * long.prod(axis=1)),
        ),
    }


def raw_outputs(model, X):
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X[:8])
    return np.column_stack([*model.predict(X[:8], return_std=True), model.predict_interval(X[:8])])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    models = {name: fitted(name) for name in NAMES}
    recorded = {"X": CATALOGUE_X[:8] + 0.01}
    for name, (model, X, y, weights) in special_cases().items():
        models[name] = model.fit(X, y, weights)
        recorded[f"{name} X"] = X[:8].toarray() if sparse.issparse(X) else X[:8]
    for name, model in models.items():
        recorded[name] = outputs(model, recorded.get(f"{name} X", recorded["X"]))
    for name, (model, X, y) in raw_tables().items():
        models[name] = model.fit(X, y)
        recorded[name] = raw_outputs(model, X)
    for name, model in models.items():
        mlfast.save(model, folder / f"{name}.mlfast")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    np.savez(folder / "outputs.npz", **recorded)
