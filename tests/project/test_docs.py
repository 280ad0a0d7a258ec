"""Everything that the manual shows must run: docstrings, Markdown code blocks and examples."""

import doctest
import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import mlfast

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
MODULES = [module.name for module in pkgutil.walk_packages(mlfast.__path__, "mlfast.")]


def text_of(page):
    return page.read_text(encoding="utf-8")


def code_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE))


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def skip_without_wheels(code):
    """Some platforms have no wheel of onnxruntime, or of the pyarrow that Dask needs."""
    for package in re.findall(r"(?:import |from |mlfast\.)(onnxruntime|dask)\b", code):
        pytest.importorskip(package)


def assert_runs_cleanly(script, directory):
    """A warning that a reader would see is a failure too."""
    skip_without_wheels(text_of(script))
    package_parent = str(Path(mlfast.__file__).parents[1])
    settings = {"PYTHONPATH": package_parent, "MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    warnings = [f"-Werror::{kind}Warning" for kind in ("User", "Runtime", "Future")]
    result = subprocess.run(
        [sys.executable, *warnings, script],
        cwd=directory,
        env=os.environ | settings,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", ["mlfast", *MODULES])
def test_docstring_examples(name, tmp_path, monkeypatch):
    skip_without_wheels(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(import_module(name), optionflags=flags, verbose=False).failed == 0


@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
def test_a_pages_blocks_run_in_order_as_one_script(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_in(page), encoding="utf-8")
    assert_runs_cleanly(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_pictures_and_headings(page):
    for name, anchor in re.findall(r"]\(([\w/.-]*\.(?:md|png)|)(?:#([\w-]+))?\)", text_of(page)):
        target = page.parent / name if name else page
        if target.resolve().is_relative_to(ROOT / "docs"):  # a wheel's tests have no other pages
            assert target.exists()
            assert not anchor or anchor in anchors_in(target), f"{name}#{anchor}"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example, tmp_path):
    assert_runs_cleanly(example, tmp_path)
