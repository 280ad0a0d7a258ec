"""Write tests/saved/: a model of each kind, and what it said when it was saved.

Run `python tests/make_saved_models.py` only for a new estimator or format version. These files are
the proof that a change to the fitted attributes has not broken users' files.
"""

from pathlib import Path

import numpy as np
from catalogue import NAMES, X, fitted, outputs

import mlfast

if __name__ == "__main__":
    folder = Path(__file__).parent / "saved"
    folder.mkdir(exist_ok=True)
    rows = X[:8] + 0.01
    models = {name: fitted(name) for name in NAMES}
    for name, model in models.items():
        mlfast.save(model, folder / f"{name}.mlfast")
    recorded = {name: outputs(model, rows) for name, model in models.items()}
    np.savez(folder / "outputs.npz", X=rows, **recorded)
