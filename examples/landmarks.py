"""Polynomial features against landmarks, and what σ does. Writes landmarks.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import mlfast
import mlfast.plot

# Two noisy spirals.
rng = np.random.default_rng(0)
y = np.arange(1000) % 2
radius = 3 * np.sqrt(rng.uniform(0.02, 1, len(y)))
angle = 3.2 * radius + np.pi * y
X = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
X += rng.normal(0, 0.16, X.shape)
train, test = slice(400), slice(400, None)

features = {
    "Polynomial, degree 5": make_pipeline(PolynomialFeatures(5), mlfast.FeatureScaler()),
    **{
        f"60 landmarks, σ = {sigma}": mlfast.LandmarkFeatures(60, sigma=sigma, random_state=0)
        for sigma in (0.1, 0.5, 2.5)
    },
}

figure, axes = plt.subplots(2, 2, figsize=(9.5, 7), layout="constrained")
for ax, (title, transformer) in zip(axes.flat, features.items(), strict=True):
    model = make_pipeline(transformer, mlfast.SVC(kernel="linear", C=10)).fit(X[train], y[train])
    accuracy = model.score(X[test], y[test])
    print(f"{title.replace('σ', 'sigma')}: {accuracy:.1%} right on unseen points")
    mlfast.plot.decision_boundary(model, X[train], y[train], ax=ax)
    ax.set(title=f"{title}: {accuracy:.0%}", xticks=[], yticks=[])
figure.savefig("landmarks.png", dpi=90)
