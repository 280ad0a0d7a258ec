# Windows on x86-64: a wheel built by MinGW, in conda-forge's Python under Wine.

windows_root=$scratch/conda-win-64

in_wine() {
    # Python cannot use a file that Linux opened as a standard stream, but it can use a pipe.
    true | WINEPREFIX=$scratch/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree=;mshtml=" "$@" 2>&1 | cat
}

windows_python() {
    in_wine wine "$windows_root/python.exe" "$@"
}

install_windows() {
    debian wine wine64 gcc-mingw-w64-x86-64-win32
    foreign_python win-64
    # MinGW does not align the stack for AVX. The library goes last, where the linker needs it.
    local compiler=$scratch/mingw
    cat >"$compiler" <<-END
	#!/bin/sh
	case " \$* " in *" -shared "*) set -- "\$@" $windows_root/python${cross_version/./}.dll ;; esac
	exec x86_64-w64-mingw32-gcc -I$windows_root/include -Wa,-muse-unaligned-vector-move "\$@"
	END
    chmod +x "$compiler"
    cross_wheel win-amd64 ".cp${cross_version/./}-win_amd64.pyd" "$compiler" -static -s
    # pip reads the markers of the platform that it runs on, so it misses colorama and tzdata.
    cross_install "$windows_root/Lib/site-packages" --platform=win_amd64 \
        "$scratch"/win-amd64/*.whl colorama tzdata

    x86_64-w64-mingw32-gcc -shared .ci/process_prng.c -o "$windows_root/bcryptprimitives.dll"
    rm "$windows_root/DLLs/_wmi.pyd" # it hangs in Wine, and `platform` can do without it
    # Wine's own C library lacks functions that NumPy calls.
    in_wine wine reg add 'HKCU\Software\Wine\AppDefaults\python.exe\DllOverrides' \
        /v ucrtbase /d native,builtin /f
}

# Wine grants any allocation, so the test of a matrix too large for memory would fill the machine.
# joblib's worker processes do not start under it, with mlfast or without.
stage_windows() {
    install_windows
    windows_python -c 'import mlfast; mlfast.show_config()'
    windows_python examples/quickstart.py
    windows_python "${cross_tests[@]}" --sample 2 --ignore tests/project/test_docs.py \
        -k "not (too_large or joblibs_workers)"
}
