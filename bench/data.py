"""The public data sets: where they come from, and how a benchmark reads them.

None is distributed with mlfast. Rows are always shuffled with a fixed seed, because several
sets are ordered by class or by time.
"""

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer

LIBSVM = "the LIBSVM data collection"
UCI = "the UCI Machine Learning Repository"
SOURCES = {
    "a9a.npz": f"32,561 × 123, training part, from {LIBSVM}",
    "california_housing.npz": "20,640 × 8, original columns, from StatLib (Pace and Barry)",
    "cod_rna_scaled.npz": f"59,535 × 8, training part of cod-rna, standardised, from {LIBSVM}",
    "covtype.npz": f"581,012 × 54, Covertype (Blackard, Dean and Anderson), from {UCI}",
    "diamonds.npz": "53,940 × 26, from ggplot2 (Wickham), with cut, color and clarity one-hot",
    "eeg_eye_state.npz": f"14,980 × 14, EEG Eye State, from {UCI}",
    "electricity.npz": "45,312 × 6, Harries's normalised Elec2 without date and day",
    "flights.npz": "273,853 × 8, and `plane`: the complete rows of nycflights13, joined to planes",
    "htru2.npz": f"17,898 × 8, HTRU2, from {UCI}",
    "ijcnn1.npz": f"49,990 × 22, training part, from {LIBSVM}",
    "king_county.npz": "21,613 × 87, house sales in King County (Kaggle), with zipcode one-hot",
    "letter.npz": f"16,000 × 16, first rows of Letter Recognition, from {UCI}",
    "magic.npz": f"19,020 × 10, MAGIC Gamma Telescope, from {UCI}",
    "mnist.npz": "70,000 × 784, MNIST with the training part first, pixels 0-255",
    "mnist_10k.npz": "10,000 × 784, test part of MNIST (LeCun, Cortes and Burges), pixels 0-255",
    "news20_X.npz": "18,846 × 130,107, sparse word counts of 20 Newsgroups (Lang), split by date",
    "news20_y.npz": "their 20 classes, as y",
    "protein_casp.npz": f"45,730 × 9, Protein Tertiary Structure (CASP), from {UCI}",
    "reuters_moneyfx.train.svmlight.gz": "7,770 × 8,315, Reuters-21578 as in the LASVM paper",
    "skin.npz": f"245,057 × 3, Skin Segmentation, from {UCI}",
    "svmguide1.npz": f"3,089 × 4, training part, from {LIBSVM}",
    "usps.npz": "7,291 × 256, training part of the USPS digits (LeCun et al.), pixels in [-1, 1]",
    "w8a.npz": f"49,749 × 300, training part, from {LIBSVM}",
}
NEWS20 = ("news20_X", "news20_y")
_FILE_OF = {file.partition(".")[0]: file for file in SOURCES}


def describe(name):
    """Return the file name and the origin of a set."""
    return f"{_FILE_OF[name]}: {SOURCES[_FILE_OF[name]]}"


def path(directory, name):
    """Return the file of a set, or None if it is not there."""
    file = directory and directory / _FILE_OF[name]
    return file if file and file.exists() else None


def load(file, *, standardise=False, rows=None, seed=0):
    """Return the first `rows` of the shuffled X, in float64, and y."""
    if file.suffix == ".npz":
        with np.load(file) as arrays:
            X, y = arrays["X"].astype(float), arrays["y"]
    else:
        X, y = load_svmlight_file(file)
    order = np.random.default_rng(seed).permutation(len(y))[:rows]
    return standardised(X[order]) if standardise else X[order], y[order]


def news20(directory, rows=11_314):
    """Return the shuffled training part of 20 Newsgroups, as tf-idf, and y."""
    order = np.random.default_rng(0).permutation(rows)
    counts = sparse.load_npz(path(directory, "news20_X")).tocsr()[order]
    with np.load(path(directory, "news20_y")) as arrays:
        return TfidfTransformer().fit_transform(counts), arrays["y"][order]


def standardised(values):
    """Return `values` with mean 0 and standard deviation 1 in each column."""
    return (values - values.mean(axis=0)) / values.std(axis=0)


def regression(rows, features):
    """Return normal X, and a y that is linear in it plus noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features))
    return X, X @ rng.standard_normal(features) + rng.standard_normal(rows)


def embeddings(rows, features, classes):
    """Return unit rows in float32, whose variance falls off as a network's does, and labels."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    spreads = (np.arange(features) + 5.0) ** -0.5
    X = (0.35 * rng.standard_normal((classes, features))[y] + 0.5) * spreads
    X += rng.standard_normal((rows, features)) * spreads
    X = X.astype("f4") @ np.linalg.qr(rng.standard_normal((features, features)))[0].astype("f4")
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def classification(rows, features, separation=2.0):
    """Return two normal clouds whose centres are `separation` apart, and their labels."""
    X = np.random.default_rng(0).standard_normal((rows, features))
    y = np.arange(rows) % 2
    X[1::2] += separation / np.sqrt(features)
    return X, y
