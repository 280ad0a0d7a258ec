"""House prices by gradient descent, and why the features must be scaled. Writes descent.png."""

import matplotlib.pyplot as plt
import numpy as np

import mlfast
import mlfast.plot

# Made-up houses: floor area in square feet, bedrooms, and a price in thousands of dollars.
rng = np.random.default_rng(0)
area = rng.uniform(600, 3600, 200)
bedrooms = np.clip(np.round(2.5 + area / 3000 + rng.normal(0, 1.1, 200)), 1, 6)
price = 60 + 0.13 * area + 35 * bedrooms + rng.normal(0, 25, 200)
X = np.column_stack([area, bedrooms])

# The estimator scales inside and chooses its own steps, so raw columns are fine.
model = mlfast.GradientDescentRegressor().fit(X, price)
print(f"1,650 square feet with 3 bedrooms: ${1000 * model.predict([[1650, 3]])[0]:,.0f}")

# The function takes textbook steps on whatever it is given.
try:
    mlfast.gradient_descent(X, price, learning_rate=0.1)
except mlfast.DivergenceError as error:
    print(f"On the raw columns, descent diverges unless the rate is below {error.stable_rate:.1e}")

# In square feet the ellipse is too thin to draw. In hundreds, it is merely long.
unscaled = (X - X.mean(axis=0)) / [100, 1]
scaled = mlfast.FeatureScaler().fit_transform(X)

figure, axes = plt.subplots(2, 2, figsize=(10.5, 7), layout="constrained")
zigzag, direct, diverging, curves = axes.flat
mlfast.plot.descent_path(unscaled, price, learning_rate=0.0235, max_iter=40, ax=zigzag)
zigzag.set_title("Unscaled: 40 steps zigzag")
mlfast.plot.descent_path(scaled, price, learning_rate=0.4, max_iter=10, ax=direct)
direct.set_title("Scaled: 10 steps arrive")
mlfast.plot.descent_path(unscaled, price, learning_rate=0.025, max_iter=18, ax=diverging)
diverging.set_title("Unscaled: a larger rate overshoots")
mlfast.plot.cost_curves(scaled, price, [0.03, 0.1, 0.3, 1.7], ax=curves)
curves.set_title("Scaled: the choice of rate")
figure.savefig("descent.png", dpi=90)
