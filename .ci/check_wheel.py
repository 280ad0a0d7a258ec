"""Fail unless a wheel is small, typed, and bundles no library of anyone else's."""

import sys
from pathlib import Path
from zipfile import ZipFile

wheel = Path(sys.argv[1])
names = [name for name in ZipFile(wheel).namelist() if not name.endswith("/")]
modules = [name.partition(".")[0] for name in names if name.endswith((".so", ".pyd"))]

assert wheel.stat().st_size < 5e6, f"{wheel.name} has {wheel.stat().st_size:,} bytes"
assert not [name for name in names if ".libs/" in name], "auditwheel bundled a library"
assert "mlfast/py.typed" in names
assert modules, "nothing is compiled"
for module in set(modules) - {"mlfast/_runtime/shared"}:  # Cython's support code
    assert f"{module}.pyi" in names, f"{module} has no stub"
print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.2f} MB, {len(modules)} compiled modules")
