"""Turn whatever a caller passes into what native code may trust, or say what is wrong with it.

Every array that leaves this package is aligned, in native byte order and of the stated type. It may
be the caller's own array, so it is never written to, and is copied before a model keeps it. Only
NumPy is imported. Several messages contain a phrase that scikit-learn's estimator checks look for.
"""

from mlfast._validation.arrays import (
    IN_PLACE,
    check_levels,
    check_matrix,
    check_matrix_or_sparse,
    check_sample_weight,
    check_vector,
    realigned,
)
from mlfast._validation.columns import (
    check_label_order,
    check_same_columns,
    entry_labels,
    has_own_labels,
    in_column_order,
)
from mlfast._validation.conversion import as_array
from mlfast._validation.frames import column_labels
from mlfast._validation.labels import (
    check_class_weight,
    check_groups,
    check_labels,
    distinct_labels,
    read_labels,
)
from mlfast._validation.parameters import (
    check_flag,
    check_integer,
    check_option,
    check_random_state,
    check_real,
    check_seed,
    check_share,
)
from mlfast._validation.sparse import as_canonical_csr

__all__ = [
    "IN_PLACE",
    "as_array",
    "as_canonical_csr",
    "check_class_weight",
    "check_flag",
    "check_groups",
    "check_integer",
    "check_label_order",
    "check_labels",
    "check_levels",
    "check_matrix",
    "check_matrix_or_sparse",
    "check_option",
    "check_random_state",
    "check_real",
    "check_same_columns",
    "check_sample_weight",
    "check_seed",
    "check_share",
    "check_vector",
    "column_labels",
    "distinct_labels",
    "entry_labels",
    "has_own_labels",
    "in_column_order",
    "read_labels",
    "realigned",
]
