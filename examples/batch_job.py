"""Fit a model for each of many tables from a pool of threads, and save them in models/."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline

import mlfast

tables = {f"shop-{seed:02}": make_classification(2000, random_state=seed) for seed in range(24)}
tables["shop-13"][0][7, 2] = np.nan  # one table that nobody cleaned
folder = Path("models")
folder.mkdir(exist_ok=True)


def train(name):
    # A fit releases the GIL and shares the cores, so threads need no n_jobs setting.
    model = make_pipeline(mlfast.FeatureScaler(), mlfast.SVC(max_time=60)).fit(*tables[name])
    mlfast.save(model, folder / f"{name}.mlfast")


with ThreadPoolExecutor(8) as pool:
    jobs = {name: pool.submit(train, name) for name in tables}

for name, job in jobs.items():
    try:
        job.result()
    except ValueError as error:
        print(f"{name}: not trained. {error}")
    else:
        model = mlfast.load(folder / f"{name}.mlfast")
        print(f"{name}: reloaded, {model.score(*tables[name]):.1%} right on its training rows")
