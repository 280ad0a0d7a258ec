# Linux on 64-bit Arm: a cross-compiled wheel, in conda-forge's Python under QEMU.

arm_root=$scratch/conda-linux-aarch64
arm_python=$arm_root/bin/emulated-python

install_aarch64() {
    debian qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    foreign_python linux-aarch64
    cross_wheel linux-aarch64 ".cpython-${cross_version/./}-aarch64-linux-gnu.so" \
        "aarch64-linux-gnu-gcc -I$arm_root/include/python$cross_version"
    cross_install "$arm_root/lib/python$cross_version/site-packages" \
        --platform={linux,manylinux2014,manylinux_2_28}_aarch64 "$scratch"/linux-aarch64/*.whl
    # -0 makes this script sys.executable, so that subprocesses are emulated too.
    cat >"$arm_python" <<-END
	#!/bin/sh
	exec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=$arm_root/lib \\
	    -0 $arm_python $arm_root/bin/python$cross_version "\$@"
	END
    chmod +x "$arm_python"
}

# Emulated vector arithmetic is some hundred times slower, so only a sample of the tests fits.
# The tests left out by name take over a minute each, or run into their own time limit.
stage_aarch64() {
    install_aarch64
    "$arm_python" -c 'import mlfast; mlfast.show_config()' | grep neon
    "$arm_python" examples/quickstart.py
    MLFAST_DATA=none "$arm_python" "${cross_tests[@]}" --sample 100 \
        --ignore tests/project/test_docs.py --ignore tests/solvers/svm/test_svm_scale.py \
        -k "not (fork_waits_for_blas or change_of_solver or cache_changes or turns_to_cholesky)"
}
