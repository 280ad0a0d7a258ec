"""Fit kernel and linear models to tables, quickly, on the CPU.

Start with `KernelRegressor` or `KernelClassifier`, which need no scaling and no tuning. Estimators
with scikit-learn's names, such as `SVC` and `Ridge`, take its parameters.

>>> import mlfast
>>> from sklearn.datasets import load_iris
>>> X, y = load_iris(return_X_y=True)
>>> mlfast.KernelClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
True

Each name loads its module on first use, so a program that calls only the functions imports
neither SciPy nor scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from mlfast._runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from mlfast.config import show_config as show_config
    from mlfast.decomposition import KernelPCA as KernelPCA
    from mlfast.density import KernelDensity as KernelDensity
    from mlfast.descent import DivergenceError as DivergenceError
    from mlfast.descent import classify as classify
    from mlfast.descent import cost as cost
    from mlfast.descent import cost_gradient as cost_gradient
    from mlfast.descent import gradient_descent as gradient_descent
    from mlfast.descent import predict as predict
    from mlfast.glm import GammaRegressor as GammaRegressor
    from mlfast.glm import PoissonRegressor as PoissonRegressor
    from mlfast.glm import TweedieRegressor as TweedieRegressor
    from mlfast.grouped import GroupedModel as GroupedModel
    from mlfast.kernel_models import KernelLogisticRegression as KernelLogisticRegression
    from mlfast.kernel_models import KernelRidge as KernelRidge
    from mlfast.kernels import gaussian_kernel as gaussian_kernel
    from mlfast.kernels import gaussian_kernel_dot as gaussian_kernel_dot
    from mlfast.kernels import kernel_dot as kernel_dot
    from mlfast.kernels import kernel_matrix as kernel_matrix
    from mlfast.landmarks import LandmarkFeatures as LandmarkFeatures
    from mlfast.lasso import ElasticNet as ElasticNet
    from mlfast.lasso import ElasticNetCV as ElasticNetCV
    from mlfast.lasso import Lasso as Lasso
    from mlfast.lasso import LassoCV as LassoCV
    from mlfast.linear import GradientDescentRegressor as GradientDescentRegressor
    from mlfast.linear import LinearRegression as LinearRegression
    from mlfast.linear import Ridge as Ridge
    from mlfast.linear_classifiers import LinearSVC as LinearSVC
    from mlfast.linear_classifiers import LogisticRegression as LogisticRegression
    from mlfast.linear_search import RidgeCV as RidgeCV
    from mlfast.logistic_search import LogisticRegressionCV as LogisticRegressionCV
    from mlfast.patch import patch_sklearn as patch_sklearn
    from mlfast.patch import unpatch_sklearn as unpatch_sklearn
    from mlfast.quantile import QuantileRegressor as QuantileRegressor
    from mlfast.ridge_classifiers import RidgeClassifier as RidgeClassifier
    from mlfast.ridge_classifiers import RidgeClassifierCV as RidgeClassifierCV
    from mlfast.ridge_search import KernelRidgeCV as KernelRidgeCV
    from mlfast.scaler import FeatureScaler as FeatureScaler
    from mlfast.self_tuning import KernelClassifier as KernelClassifier
    from mlfast.self_tuning import KernelRegressor as KernelRegressor
    from mlfast.storage import load as load
    from mlfast.storage import save as save
    from mlfast.svm import SVC as SVC
    from mlfast.svm import SVR as SVR
    from mlfast.svm import OneClassSVM as OneClassSVM
    from mlfast.svm_search import SVCCV as SVCCV

_MODULE_OF = {
    "OneClassSVM": "svm",
    "SVC": "svm",
    "SVR": "svm",
    "SVCCV": "svm_search",
    "show_config": "config",
    "DivergenceError": "descent",
    "classify": "descent",
    "cost": "descent",
    "cost_gradient": "descent",
    "gradient_descent": "descent",
    "predict": "descent",
    "GradientDescentRegressor": "linear",
    "LinearRegression": "linear",
    "Ridge": "linear",
    "RidgeCV": "linear_search",
    "LinearSVC": "linear_classifiers",
    "LogisticRegression": "linear_classifiers",
    "ElasticNet": "lasso",
    "ElasticNetCV": "lasso",
    "Lasso": "lasso",
    "LassoCV": "lasso",
    "GammaRegressor": "glm",
    "PoissonRegressor": "glm",
    "TweedieRegressor": "glm",
    "QuantileRegressor": "quantile",
    "LogisticRegressionCV": "logistic_search",
    "RidgeClassifier": "ridge_classifiers",
    "RidgeClassifierCV": "ridge_classifiers",
    "kernel_matrix": "kernels",
    "kernel_dot": "kernels",
    "gaussian_kernel": "kernels",
    "gaussian_kernel_dot": "kernels",
    "FeatureScaler": "scaler",
    "LandmarkFeatures": "landmarks",
    "KernelPCA": "decomposition",
    "KernelDensity": "density",
    "KernelRidge": "kernel_models",
    "KernelRidgeCV": "ridge_search",
    "KernelLogisticRegression": "kernel_models",
    "GroupedModel": "grouped",
    "KernelRegressor": "self_tuning",
    "KernelClassifier": "self_tuning",
    "patch_sklearn": "patch",
    "unpatch_sklearn": "patch",
    "save": "storage",
    "load": "storage",
}
__all__ = list(_MODULE_OF)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'mlfast' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"mlfast.{_MODULE_OF[name]}"), name)
        return value

    def __dir__():
        return [*__all__, "__version__"]
