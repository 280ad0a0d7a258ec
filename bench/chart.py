"""Draw the README's chart from the ratios that ``python -m bench all --save FILE`` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

# The cases and peers to show, each with its label.
HEADLINES = {
    ("K(X), 64 features, float64", "oneDAL"): "Gaussian kernel, 8,000² × 64",
    ("K·v, 8 features, float64", "oneDAL"): "Kernel times vector, 8,000² × 8",
    ("1,000 descent steps, 2,000,000 × 20", "NumPy loop, from 50 steps"): "1,000 descent steps",
    ("LinearRegression, 2,000,000 × 20", "intelex"): "LinearRegression, 2,000,000 × 20",
    ("RidgeCV, 20 alphas by leave-one-out, flights", "scikit-learn"): "RidgeCV, 274,000 rows",
    ("LogisticRegression, covtype", "newton-cholesky"): "LogisticRegression, 581,000 rows",
    ("SVM fit, geometric mean", "scikit-learn"): "SVM fit, geometric mean",
    ("SVM fit, geometric mean", "intelex"): "SVM fit, geometric mean",
    ("SVC.predict, 19,020 rows of magic", "intelex"): "SVM prediction",
    ("Exact ridge, 15,000 rows of california_housing", "scikit-learn"): "Kernel ridge, 15,000 rows",
    ("SVCCV, 5 Cs × 4 gammas × 5 folds, svmguide1", "GridSearchCV over scikit-learn"): "SVM search",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="later files override earlier ones")
    parser.add_argument("--output", type=Path, default=Path("docs/images/ratios.png"))
    arguments = parser.parse_args()
    rows = [row for file in arguments.results for row in json.loads(file.read_text())]
    ratios = {(row["case"], row["peer"]): row["ratio"] for row in rows}
    shown = [key for key in HEADLINES if key in ratios]
    if not shown:
        parser.error("the results hold none of the headline cases")

    figure, ax = plt.subplots(figsize=(8, 0.9 + 0.34 * len(shown)), layout="constrained")
    for position, (case, peer) in enumerate(shown):
        ratio = ratios[case, peer]
        ax.barh(position, ratio - 1, left=1, height=0.65, color="C0" if ratio >= 1 else "C3")
        text = f"  {ratio:,.{int(ratio < 10)}f}× {peer.partition(',')[0]}"
        ax.text(max(ratio, 1), position, text, va="center")
    ax.set_yticks(range(len(shown)), [HEADLINES[key] for key in shown])
    ax.set(xscale="log", xlabel="mlfast's speed, as a multiple of the peer's")
    ax.set_xlim(right=12 * max(ratios[key] for key in shown))
    ax.xaxis.set_major_formatter("{x:,.0f}×")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.output, dpi=100)


if __name__ == "__main__":
    main()
