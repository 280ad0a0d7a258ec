"""Search C and γ on handwritten digits, and draw the scores. Writes tuning.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import mlfast

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

# SVCCV() alone picks a grid around the data's own γ. This one is wider, to show the edges.
Cs, gammas = [0.1, 0.3, 1, 3, 10, 100], [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]
search = mlfast.SVCCV(Cs=Cs, gammas=gammas).fit(X_train, y_train)
print(f"Best: {search.best_params_}, {search.best_score_:.1%} in cross-validation")
print(f"On unseen digits: {search.score(X_test, y_test):.1%}")

scores = np.empty((len(Cs), len(gammas)))
results = search.cv_results_
for params, score in zip(results["params"], results["mean_test_score"], strict=True):
    scores[Cs.index(params["C"]), gammas.index(params["gamma"])] = score

figure, ax = plt.subplots(figsize=(5.5, 4), layout="constrained")
ax.imshow(scores, origin="lower", aspect="auto", cmap="Blues", vmin=0.9, vmax=1)
for (row, column), score in np.ndenumerate(scores):
    colour = "white" if score > 0.96 else "black"
    ax.text(column, row, f"{100 * score:.1f}", ha="center", va="center", color=colour)
ax.set_xticks(range(len(gammas)), [f"{gamma:g}" for gamma in gammas])
ax.set_yticks(range(len(Cs)), [f"{C:g}" for C in Cs])
ax.set(xlabel="γ", ylabel="C", title="Cross-validated accuracy (%)")
figure.savefig("tuning.png", dpi=90)
