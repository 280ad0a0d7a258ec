"""The default γ is 1 / Σ var over the rows that are not wild, and over all rows if none is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.preprocessing import scale

import mlfast

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
Y = ((X[:, :2] ** 2).sum(1) > 1.4) * 1
T = np.sin(X[:, 0]) + X[:, 1]
RARE = (RNG.random((2000, 8)) < 0.002) * 1.0
TAME = {
    "rare flags": RARE,
    "rare flags beside a narrow column": np.c_[RARE, RNG.normal(0, 1e-3, 2000)],
    "standardised rare flags": scale(np.c_[np.eye(2000, 8), RNG.random(2000)]),
    "one-hot": np.eye(30)[np.minimum(RNG.geometric(0.8, 500), 29)],
    "mostly zero amounts": RARE * RNG.uniform(100, 900, RARE.shape),
    "long tails": RNG.lognormal(0, 1.5, (2000, 3)),
    "two distant halves": X + 1e8 * (np.arange(300) % 2)[:, None],
}


def gamma(rows, weights=None, **width):
    model = mlfast.KernelRidge(landmarks=np.zeros((1, rows.shape[1])), **width)
    return model.fit(rows, np.zeros(rows.shape[0]), weights).gamma_


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", TAME)
def test_every_row_counts_when_none_is_wild(name, form):
    assert gamma(form(TAME[name])) == pytest.approx(1 / TAME[name].var(0).sum(), rel=1e-12)


@pytest.mark.parametrize("name", ["king_county", "california_housing", "protein_casp", "htru2"])
def test_skewed_tables_have_no_wild_rows(dataset, name):
    rows = dataset(name).X
    assert gamma(rows) == pytest.approx(1 / rows.var(0).sum(), rel=1e-10)


@given(
    values=st.lists(st.sampled_from([-999, 200, 1e4, 1e9, 3e38, -1e300]), min_size=1, max_size=40),
    form=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
    table=st.sampled_from([X, X * (X > 1), (X > 0) * 1.0]),
)
def test_wild_rows_are_left_out_and_weights_count_as_repeats(values, form, table):
    rows, count = table.copy(), len(values)
    rows[np.arange(count), np.arange(count) % 4] = values
    assert gamma(form(rows)) == pytest.approx(1 / table[count:].var(0).sum(), rel=1e-12)
    weights = np.arange(300) % 3
    repeated = gamma(rows.repeat(weights, axis=0))
    assert gamma(form(rows), weights) == pytest.approx(repeated, rel=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_zero_as_a_sentinel_among_timestamps(form):
    rows = X + np.array([1.7e9, 0, 0, 0])
    rows[:5, 0] = 0
    assert gamma(form(rows)) == pytest.approx(1 / X[5:].var(0).sum(), rel=1e-6)


def test_scale_still_counts_every_row():
    rows = np.r_[X, [[1e4, 0, 0, 0]]]
    assert gamma(rows, gamma="scale") == pytest.approx(1 / (4 * rows.var()), rel=1e-12)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (mlfast.SVC(), Y),
        (mlfast.SVCCV(Cs=[1], gammas=3, cv=2), Y),
        (mlfast.KernelLogisticRegression(), Y),
        (mlfast.SVR(), T),
        (mlfast.KernelRidge(), T),
        (mlfast.KernelRidgeCV(alphas=[0.1], gammas=3, cv=2), T),
    ],
)
def test_a_wild_row_does_not_spoil_the_model(model, y):
    rows = X.copy()
    rows[0, 0] = 1e4
    clean = model.fit(X[1:], y[1:]).score(X[1:], y[1:])
    assert model.fit(rows, y).score(X[1:], y[1:]) > clean - 0.02


def test_a_recording_with_glitches(dataset):
    rows = dataset("eeg_eye_state").X
    usual = rows[(abs(rows - np.median(rows, 0)) < 1000).all(1)]
    features = mlfast.LandmarkFeatures(rows[:1]).fit(rows)
    assert 0.5 < features.gamma_ * usual.var(0).sum() < 1.001


def test_a_whole_degree_may_be_a_float():
    whole, spelt = (mlfast.SVR(kernel="poly", degree=degree).fit(X, T) for degree in (2, 2.0))
    assert_array_equal(spelt.predict(X), whole.predict(X))
    with pytest.raises(ValueError, match="degree"):
        mlfast.SVR(kernel="poly", degree=2.5).fit(X, T)


def test_a_row_that_swamps_a_polynomial_is_refused():
    with pytest.raises(ValueError, match="far from the rest"):
        mlfast.SVR(kernel="poly").fit(np.r_[X, [[1e9, 0, 0, 0]]], np.r_[T, 0])


def test_a_spread_that_underflows_is_refused():
    with pytest.raises(ValueError, match="spread of X"):
        mlfast.SVC().fit((X > 2) * 5e-324, Y)
