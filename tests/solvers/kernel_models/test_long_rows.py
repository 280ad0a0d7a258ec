"""Many landmarks among long rows take shortcuts, which leave the optimum as it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from mlfast import KernelLogisticRegression, LandmarkFeatures
from mlfast._solvers.kernel_models import lbfgs

rng = np.random.default_rng(0)
y = np.arange(9000) % 2
X = rng.normal(size=(9000, 40)) + 0.3 * y[:, None]


@pytest.mark.parametrize("gap", [1, 1e-2, 1e-5, 0])
def test_whitened_features_give_the_kernel_however_near_two_landmarks_are(gap):
    landmarks = X[:600].copy()
    landmarks[2] = landmarks[1] + gap
    features = LandmarkFeatures(landmarks, gamma=0.02, whiten=True).fit_transform(landmarks)
    assert_allclose(features @ features.T, rbf_kernel(landmarks, gamma=0.02), atol=1e-8)


@pytest.mark.parametrize("C", [1, 1e4])
def test_a_float32_hessian_is_taken_only_under_a_penalty_that_hides_its_error(C, monkeypatch):
    plans, sums = [], lbfgs.hessian_sums
    monkeypatch.setattr(lbfgs, "hessian_sums", lambda *a: plans.append(a[-1].rough) or sums(*a))
    model = KernelLogisticRegression(C, gamma=0.02, landmarks=1000, random_state=0).fit(X, y)
    assert set(plans) == {C == 1}
    assert model.converged_
    assert len(np.unique(model.landmarks_, axis=0)) == 1000
    K, M = (rbf_kernel(rows, model.landmarks_, gamma=0.02) for rows in (X, model.landmarks_))
    errors = y - model.predict_proba(X)[:, 1]
    assert_allclose(M @ model.dual_coef_.ravel() / C, K.T @ errors, atol=2e-3)
    theta = model.dual_coef_
    assert_array_equal(model.set_params(n_jobs=1).fit(X, y).dual_coef_, theta)
