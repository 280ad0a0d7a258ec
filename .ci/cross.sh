# What the stages that emulate another platform share. A Python of the same version as the emulated
# one does the building, installing and byte-compiling, which would take minutes under an emulator.

cross_version=3.12
cross_python=$scratch/conda-cross/bin/python
# The test dependencies, less Dask, ONNX and skops, which only call the library from Python.
cross_requirements=(pytest pytest-xdist hypothesis matplotlib pandas polars psutil)
cross_tests=(-m pytest -q -p no:cacheprovider -n auto -m "not slow and not resources"
    --ignore tests/onnx)

# foreign_python CONDA-PLATFORM: put that platform's Python in $scratch/conda-CONDA-PLATFORM.
foreign_python() {
    conda_forge "$1" --platform "$1" "python=$cross_version"
    if [ ! -x "$cross_python" ]; then
        conda_forge cross "python=$cross_version" pip
        "$cross_python" -m pip install -qq setuptools Cython
    fi
}

# cross_wheel PLATFORM MODULE-SUFFIX COMPILER LINK-FLAG...: build $scratch/PLATFORM/*.whl by setup.py.
cross_wheel() {
    _PYTHON_HOST_PLATFORM=$1 SETUPTOOLS_EXT_SUFFIX=$2 CC=$3 CFLAGS="-DNDEBUG -fno-strict-overflow" \
        LDSHARED="$3 -shared ${*:4}" "$cross_python" -m pip wheel -q --no-deps \
        --no-build-isolation --wheel-dir "$scratch/$1" "$(fresh_sources)"
    "$python" .ci/check_wheel.py "$scratch/$1"/*.whl
}

# cross_install SITE-PACKAGES PIP-ARGUMENT...
cross_install() {
    "$cross_python" -m pip install -qq --no-compile --only-binary=:all: --target "$1" "${@:2}" \
        "${cross_requirements[@]}"
    "$cross_python" -m compileall -qq -j0 -x '/(tests|test|idlelib|lib2to3)/' "$1/.."
}
