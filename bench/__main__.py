"""Measure mlfast beside its peers, and print the results as Markdown tables.

Each time is the best of several runs, or a single run if it takes over two seconds. Every library
may use every core. "Peak" is resident memory beyond the input, output included.

The header names the BLAS kernels in use. If OPENBLAS_CORETYPE holds them below what the processor
can do, it slows the peers: run under `env -u OPENBLAS_CORETYPE`.
"""

import argparse
import json
import sys
import traceback
from importlib.metadata import distributions
from pathlib import Path

from threadpoolctl import threadpool_info

import mlfast
from bench import (
    cores,
    data,
    everyday,
    frames,
    kernel,
    large_svm,
    large_tables,
    linear,
    linear_classifiers,
    linear_family,
    patched,
    pipelines,
    random_workloads,
    raw_tables,
    ridge,
    scaling,
    self_tuning,
    small_fits,
    svm,
)
from bench.run import Run

SECTIONS = {
    module.__name__.removeprefix("bench."): module
    for module in (
        *(everyday, random_workloads, raw_tables, self_tuning, large_tables),
        *(kernel, linear, linear_classifiers, linear_family, svm, large_svm, ridge, patched),
        *(pipelines, small_fits, frames, cores, scaling),
    )
}
PEERS = ("numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "catboost", "lightgbm")


def parse_arguments():
    sections = "\n".join(f"  {key:19} {module.__doc__}" for key, module in SECTIONS.items())
    sources = "\n".join(f"  {file}: {origin}" for file, origin in data.SOURCES.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=f'{__doc__}\nsections, or "all":\n{sections}',
        epilog=f"public data sets (an .npz file holds the arrays X and y):\n{sources}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="+", choices=[*SECTIONS, "all"], metavar="SECTION")
    parser.add_argument("--data", type=Path, metavar="DIR", help="folder of the public data sets")
    parser.add_argument(
        "--tables",
        type=Path,
        metavar="DIR",
        help="folder of raw tables in Parquet, whose column `target` holds floats or labels",
    )
    parser.add_argument(
        "-k",
        dest="patterns",
        action="append",
        default=[],
        metavar="TEXT",
        help="only the cases whose name holds TEXT; may be repeated",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the random workloads")
    parser.add_argument("--draws", type=int, default=300, help="how many random workloads")
    parser.add_argument(
        "--patched", action="store_true", help="time them under the patch, not in mlfast's classes"
    )
    parser.add_argument("--alone", action="store_true", help="time mlfast without its peers")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write ratios for bench.chart")
    return parser.parse_args()


def describe_machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    print("```text", *[line for line in lines if line.startswith("model name")][:1], sep="\n")
    mlfast.show_config()
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"BLAS: {blas['internal_api']} {blas['version']}, {blas.get('architecture')} kernels")
    found = [package for name in PEERS for package in distributions(name=name)]
    print(", ".join(f"{package.name} {package.version}" for package in found), "```", sep="\n")


def main():
    arguments = parse_arguments()
    run = Run(arguments.data, arguments.patterns, arguments.alone, arguments.tables)
    run.seed, run.draws, run.patched = arguments.seed, arguments.draws, arguments.patched
    describe_machine()
    failed = []
    for key in SECTIONS if "all" in arguments.sections else arguments.sections:
        run.heading(SECTIONS[key].__doc__.rstrip("."))
        try:
            SECTIONS[key].main(run)
        except ChildProcessError:
            traceback.print_exc()
            failed.append(key)
        if arguments.save:
            arguments.save.write_text(json.dumps(run.ratios, indent=1))
    print("", *(f"- {note}" for note in sorted(run.notes)), sep="\n")
    if failed:
        sys.exit(f"Sections that ended early: {', '.join(failed)}")


if __name__ == "__main__":
    main()
