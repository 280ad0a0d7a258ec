"""Build every Cython module, and each micro-kernel once per instruction set and precision."""

import contextlib
import io
import os
import platform
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

RUNTIME = Path("src/mlfast/_runtime")
# Cython's support code for memoryviews and functions, which every module would otherwise repeat.
SHARED = "mlfast._runtime.shared"
CHECKED = os.environ.get("MLFAST_BOUNDSCHECK") == "1"
TARGET = sysconfig.get_platform()
if sys.platform == "darwin":
    # A universal Python would compile each file for both architectures, with one set of flags.
    TARGET = os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")

# Every architecture has a baseline (SSE2 or NEON). The names are those of dispatch.h.
FLAGS = {
    "unix": {
        "baseline": [],
        "avx2": ["-mavx2", "-mfma"],
        "avx512": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mfma", "-mprefer-vector-width=512"],
    },
    "msvc": {"baseline": [], "avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]},
}
# setuptools gives MSVC /GL, with which the linker could move AVX code into baseline functions.
COMMON_FLAGS = {"unix": ["-O3", "-g0", "-fvisibility=hidden"], "msvc": ["/O2", "/GL-", "/utf-8"]}


class BuildWithMicroKernels(build_ext):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or True

    def build_extension(self, extension):
        micro = [source for source in extension.sources if Path(source).name.startswith("micro_")]
        extension.sources = [source for source in extension.sources if source not in micro]
        extension.depends += micro
        extension.extra_compile_args = COMMON_FLAGS[self.compiler.compiler_type]
        built = Path(self.get_ext_fullpath(extension.name))
        inputs = extension.sources + extension.depends
        newest = max(Path(name).stat().st_mtime for name in inputs)
        if self.force or not built.exists() or built.stat().st_mtime < newest:
            extension.extra_objects = list(self.compile_variants(extension, micro))
        super().build_extension(extension)

    def compile_variants(self, extension, sources):
        flags = FLAGS[self.compiler.compiler_type]
        for isa in flags if TARGET.endswith(("x86_64", "amd64")) else ["baseline"]:
            for bits in ("32", "64"):
                yield from self.compiler.compile(
                    sources,
                    output_dir=os.path.join(self.build_temp, extension.name, f"{isa}_{bits}"),
                    macros=[(f"ISA_{isa.upper()}", "1"), ("REAL_BITS", bits)],
                    extra_postargs=extension.extra_compile_args + flags[isa],
                )


def extensions():
    headers = [header.as_posix() for header in RUNTIME.rglob("*.h")]
    folders = [str(RUNTIME), str(RUNTIME / "simd")]
    modules = [
        Extension("*", ["src/**/*.pyx"], include_dirs=folders, depends=headers),
        Extension(SHARED, [(RUNTIME / "shared.c").as_posix()]),
    ]
    messages = io.StringIO()
    try:
        with contextlib.redirect_stderr(messages):
            found = cythonize(
                modules,
                include_path=["src"],
                build_dir="build/checked" if CHECKED else "build/cython",
                shared_utility_qualified_name=SHARED,
                cache=os.environ.get("CYTHON_CACHE_DIR"),
                compiler_directives={
                    "language_level": 3,
                    "boundscheck": CHECKED,
                    "initializedcheck": CHECKED,
                    "wraparound": False,
                    "cdivision": True,
                    "auto_pickle": False,
                    "freethreading_compatible": True,
                },
            )
    finally:
        os.write(2, messages.getvalue().encode())
    if "performance hint" in messages.getvalue() and not CHECKED:  # bounds checks take it too
        raise SystemExit("A nogil function takes the GIL on every call: see the hint above.")
    return found


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildWithMicroKernels})
