"""Draw the charts from the ratios that ``python -m bench all --save FILE`` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

from bench.pairs import PAIRS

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
TABLE_ROWS = ", 5,000 rows"
IMAGES = Path("docs/images")
STAGES = {": fit": "Fit, or call of a function", ": predict": "Prediction or transform"}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="later files override earlier ones")
    parser.add_argument("--output", type=Path, default=IMAGES, help="a folder")
    arguments = parser.parse_args()
    rows = [row for file in arguments.results for row in json.loads(file.read_text())]
    ratios = {(row["case"], row["peer"]): row["ratio"] for row in rows}
    shown = [key for key in HEADLINES if key in ratios]
    draws = {case: ratio for (case, _), ratio in ratios.items() if case.startswith("#")}
    tables = {
        row["case"]: row for row in rows if row["case"].endswith(TABLE_ROWS) and "error" in row
    }
    if not (shown or draws or tables):
        parser.error("the results hold no headline case, random workload or raw table")
    if tables:
        draw_tables(tables).savefig(arguments.output / "tables.png", dpi=100)
    if shown:
        draw_headlines(ratios, shown).savefig(arguments.output / "ratios.png", dpi=100)
    if draws:
        draw_workloads(draws).savefig(arguments.output / "workloads.png", dpi=100)


def draw_tables(tables):
    figure, axes = plt.subplots(1, 2, figsize=(10, 7), layout="constrained", sharey=True)
    cases = sorted(tables, key=lambda case: tables[case]["error"])
    errors = [tables[case]["error"] for case in cases]
    times = [1 / tables[case]["ratio"] for case in cases]
    for ax, ratios, name in zip(axes, (errors, times), ("Test error", "Time to fit"), strict=True):
        colours = ["C0" if ratio <= 1 else "C3" for ratio in ratios]
        ax.barh(range(len(cases)), [ratio - 1 for ratio in ratios], left=1, color=colours)
        ax.axvline(1, color="0.4", linewidth=1)
        ax.set(xlabel=f"{name}, as a multiple of CatBoost's")
        ax.xaxis.set_major_formatter("{x:g}×")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(cases)), [case.removesuffix(TABLE_ROWS) for case in cases])
    axes[0].set_ylim(len(cases), -1)
    return figure


def draw_workloads(draws):
    """A draw is named as in "#7 Ridge, 100 × 2, array float64: fit"."""
    figure, axes = plt.subplots(1, 2, figsize=(10, 8.5), layout="constrained", sharey=True)
    for ax, (ending, title) in zip(axes, STAGES.items(), strict=True):
        for case, ratio in draws.items():
            if case.endswith(ending):
                place = int(case[1:].split()[0]) % len(PAIRS)
                ax.plot(ratio, place, "o", color="C0" if ratio >= 1 else "C3", alpha=0.6)
        ax.axvline(1, color="0.4", linewidth=1)
        ax.set(xscale="log", title=title, xlabel="Speed, as a multiple of scikit-learn's")
        ax.xaxis.set_major_formatter("{x:,g}×")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(PAIRS)), PAIRS)
    axes[0].invert_yaxis()
    return figure


def draw_headlines(ratios, shown):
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
    return figure


if __name__ == "__main__":
    main()
