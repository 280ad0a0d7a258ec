"""The package's folders are layers, and an import never points to a higher one."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "src" / "mlfast"
# From the bottom up. Public modules lie above them all.
LAYERS = [
    "_runtime",
    "_optim",
    "_data",
    "_validation",
    "_linalg",
    "_loss",
    "_kernel",
    "_solvers",
    "_model",
    "_storage",
    "_sklearn",
    "_estimator",
]
# Each family of solvers, and the others that it builds on.
FAMILIES = {
    "moments": set(),
    "descent": {"moments"},
    "least_squares": {"moments", "descent"},
    "glm": set(),
    "hinge": {"glm"},
    "lasso": {"glm", "moments"},
    "quantile": {"glm", "hinge", "lasso"},
    "svm": {"glm", "hinge"},
    "kernel_models": {"least_squares", "glm"},
    "spectral": {"kernel_models"},
    "widths": set(),
    "tables": {"kernel_models"},
    "cells": set(),
    "intervals": {"kernel_models", "tables"},
    "groups": set(),
    "small": {
        "moments",
        "descent",
        "least_squares",
        "glm",
        "hinge",
        "svm",
        "kernel_models",
        "groups",
    },
    "probabilities": set(),
}
IMPORT = re.compile(r"^\s*(?:from|c?import) (mlfast[\w.]*|\.[\w.]*)(?: c?import (\w+))?", re.M)

pytestmark = pytest.mark.skipif(not PACKAGE.exists(), reason="it reads the sources")


def imports():
    """Return each module's name, and the modules of the package that it imports."""
    files = [f for f in PACKAGE.rglob("*") if f.suffix in {".py", ".pyx", ".pxd"}]
    names = {
        f: ".".join(f.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for f in files
    }
    graph = {name: set() for name in names.values()}
    for file, name in names.items():
        for module, first in IMPORT.findall(file.read_text(encoding="utf-8")):
            graph[name].add(f"{module}.{first}" if f"{module}.{first}" in graph else module)
    return graph


def height(module):
    folder = module.removeprefix("mlfast.").partition(".")[0]
    is_layer = folder in LAYERS and not module.startswith("mlfast._sklearn.patch")
    return LAYERS.index(folder) if is_layer else len(LAYERS)


def test_no_import_points_up():
    graph = imports()
    assert "mlfast._runtime.pool" in graph["mlfast._kernel.tiles.sweep"]
    pairs = [(module, used) for module in graph for used in graph[module]]
    assert not [pair for pair in pairs if pair[1] not in graph]  # such as a relative import
    assert not [(module, used) for module, used in pairs if height(used) > height(module)]


def family(module):
    parts = module.split(".")
    return parts[2] if parts[1:2] == ["_solvers"] and len(parts) > 2 else None


def test_a_family_of_solvers_uses_only_those_that_it_names():
    found = {}
    for module, used in imports().items():
        if own := family(module):
            found.setdefault(own, set()).update(map(family, used))
    assert {own: used - {own, None, "probabilities"} for own, used in found.items()} == FAMILIES


def test_no_imports_form_a_cycle():
    graph = imports() | {"mlfast": set()}  # it only names the others, and imports them on demand
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_everything_private_is_in_a_layer():
    private = {path.name for path in PACKAGE.glob("_[!_]*")}
    assert private == set(LAYERS)
