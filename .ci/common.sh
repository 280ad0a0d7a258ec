# What .ci/run and .ci/full share. It leaves the shell in the checkout, with a scratch folder
# outside it that is removed on exit.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=${PYTHON:-python3}
unset PYTHONPATH

# environment NAME PYTHON REQUIREMENT...: make $scratch/NAME and install into it.
environment() {
    "$2" -m venv "$scratch/$1"
    "$scratch/$1/bin/pip" install -qq --no-compile "${@:3}"
}

# Print a fresh copy of the sources, so that no object file built with other flags is reused.
fresh_sources() {
    local copy
    copy=$(mktemp -d -p "$scratch")
    git ls-files -co --exclude-standard | tar -c -T - | tar -x -C "$copy"
    echo "$copy"
}

# Print a compiler that puts the given flags last, where they override those of setup.py.
gcc_with() {
    local wrapper
    wrapper=$(mktemp -p "$scratch")
    printf '#!/bin/sh\nexec gcc "$@" %s\n' "$*" >"$wrapper"
    chmod +x "$wrapper"
    echo "$wrapper"
}

# Build the sdist and a wheel from it, once, and set $wheel to the repaired wheel.
build_wheel() {
    if [ ! -d "$scratch/wheelhouse" ]; then
        environment packaging "$python" build auditwheel patchelf twine
        local PATH=$scratch/packaging/bin:$PATH
        python -m build -q --outdir "$scratch/dist" "$(fresh_sources)"
        auditwheel repair --wheel-dir "$scratch/wheelhouse" "$scratch"/dist/*.whl
        twine check --strict "$scratch"/dist/*.tar.gz "$scratch"/wheelhouse/*.whl
    fi
    wheel=$(echo "$scratch"/wheelhouse/*.whl)
}

# stages NAME...: run each function, stop at the first failure, and report the times.
stages() {
    for stage in "$@"; do
        echo "== $stage"
        local start=$SECONDS
        "stage_$stage"
        echo "== $stage passed in $((SECONDS - start)) s"
    done
}
