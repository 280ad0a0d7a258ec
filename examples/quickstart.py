"""A tour of mlfast, on real data that ships with scikit-learn."""

from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import train_test_split

import mlfast

mlfast.show_config()

# Regression: how far diabetes has progressed a year later, from ten measurements in raw units.
diabetes = load_diabetes(scaled=False)
X, y = diabetes.data, diabetes.target
model = mlfast.KernelRegressor(random_state=0).fit(X[:300], y[:300])
low, high = model.predict_interval(X[300:], coverage=0.9).T
held = ((low <= y[300:]) & (y[300:] <= high)).mean()
leading = [diabetes.feature_names[j] for j in model.feature_importances_.argsort()[::-1][:3]]
print(f"\nKernelRegressor: R2 {model.score(X[300:], y[300:]):.2f} on {len(low)} unseen patients")
print(f"Its 90% intervals hold {held:.0%} of them, and it depends most on {', '.join(leading)}")

# The same task as the textbook does it: scale the columns, and then descend.
X = mlfast.FeatureScaler().fit_transform(X)
descent = mlfast.gradient_descent(X, y, learning_rate=0.3, max_iter=10_000, tol=1e-6)
first, last = descent.cost_history[[0, -1]]
print(f"\nGradient descent: the cost fell from {first:.0f} to {last:.0f} in {descent.n_iter} steps")
print(f"First patient: predicted {mlfast.predict(X[:1], descent.theta)[0]:.0f}, actual {y[0]:.0f}")

# Classification: malignant or benign, from thirty measurements of a tumour.
X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
scaler = mlfast.FeatureScaler().fit(X_train)
X_train, X_test = scaler.transform(X_train), scaler.transform(X_test)
model = mlfast.SVC(C=3, sigma=4).fit(X_train, y_train)
print(f"\nSVC: {model.score(X_test, y_test):.1%} right on {len(y_test)} unseen tumours")

# The same decision by hand: kernel features against the support vectors, then the sign of z.
features = mlfast.gaussian_kernel(X_test, model.support_vectors_, sigma=4)
theta = [*model.intercept_, *model.dual_coef_[0]]
accuracy = (mlfast.classify(features, theta) == y_test).mean()
print(f"By hand, from a {features.shape[0]} x {features.shape[1]} kernel: {accuracy:.1%} right")
