"""Write a model of each kind to a folder, as a file and as a pickle, with what it predicts.

When a format is released, run `python tests/make_saved_models.py tests/saved/format-N` on that
commit. Those files are never written again: they prove that users' models still open.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from catalogue import NAMES, X, fitted, outputs

import mlfast

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    rows = X[:8] + 0.01
    models = {name: fitted(name) for name in NAMES}
    for name, model in models.items():
        mlfast.save(model, folder / f"{name}.mlfast")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    recorded = {name: outputs(model, rows) for name, model in models.items()}
    np.savez(folder / "outputs.npz", X=rows, **recorded)
