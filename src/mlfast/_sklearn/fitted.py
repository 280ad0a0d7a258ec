"""What the export to ONNX reads of scikit-learn's fitted models, beyond their public names."""

from typing import Any

import sklearn

# From 1.10 on, a calibration prefers a model's probabilities to its scores, and takes their logits.
TAKES_LOGITS = not sklearn.__version__.startswith("1.9.")


def tuned_positive_label(classifier: Any) -> Any:
    """Return the label whose score a `TunedThresholdClassifierCV` compares with its threshold."""
    return classifier._curve_scorer._get_pos_label()


def boosted_trees(model: Any) -> list[Any]:
    """Return the trees of histogram gradient boosting. Any other model has none."""
    return [tree for trees in getattr(model, "_predictors", ()) for tree in trees]


def final_scaler(transformer: Any) -> Any:
    """Return the scaler with which a `PowerTransformer` standardises."""
    return transformer._scaler
