"""The file that holds a saved model: an uncompressed zip of one JSON document and .npy arrays.

The zip's comment, which ends the file, is a mark and the SHA-256 of every byte before that digest.
Nothing is parsed until the digest matches. Every format version keeps this ending and the
document's "format" entry, so a newer file is told from a damaged one.
"""

import errno
import hashlib
import io
import json
import math
import os
import secrets
import stat
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mlfast._runtime.version import __version__
from mlfast._storage.migrations import FORMAT_VERSION, check_format

DOCUMENT = "model.json"
MARK = b"mlfast model, SHA-256 "
DIGEST_LENGTH = 64
# Numbers, text and dates. Any other kind of array would need pickle or has structure to distrust.
ARRAY_KINDS = "biufSUmM"
# Windows refuses to replace a file that is being read, and to open one that is being replaced.
BUSY_SECONDS = 5.0 if os.name == "nt" else 0.0

T = TypeVar("T")


def when_free(action: Callable[[], T]) -> T:
    """Return `action()`, trying again for a while if its file may only be in use."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return action()
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.002)


def write_archive(path: Path, model: Any, arrays: Sequence[NDArray[Any]]) -> None:
    """Put the whole file at `path`, or leave what was there. Follow a link, and keep the mode."""
    document = {"format": FORMAT_VERSION, "written_by": f"mlfast {__version__}", "model": model}
    try:
        with _replacing(Path(os.path.realpath(path))) as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.comment = MARK + bytes(DIGEST_LENGTH)
                archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        npy.write_array(member, array, version=(1, 0), allow_pickle=False)
            file.truncate(file.tell() - DIGEST_LENGTH)
            file.seek(0)
            file.write(hashlib.file_digest(file, "sha256").hexdigest().encode())
    except OSError as error:  # it would name the temporary file
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def _replacing(target: Path) -> Iterator[Any]:
    """Yield a new file that takes the target's place at the end, and is never more readable."""
    try:
        old = target.stat().st_mode
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old):
        raise OSError(errno.EISDIR if stat.S_ISDIR(old) else errno.EINVAL, "Not a regular file")
    temporary = target.with_name(f".mlfast-{secrets.token_hex(8)}.tmp")
    opener = partial(os.open, mode=0o666 if old is None else 0o600)
    try:
        with open(temporary, "xb+", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        # The only mode on Windows is read-only, which would stop the clean-up below.
        if old is not None and os.name != "nt":
            temporary.chmod(stat.S_IMODE(old))
        when_free(partial(temporary.replace, target))
    finally:
        temporary.unlink(missing_ok=True)


def read_archive(content: bytes) -> tuple[Any, list[NDArray[Any]], int]:
    """Return the model's JSON, its arrays (aligned, C-contiguous and native) and its format."""
    body, digest = memoryview(content)[:-DIGEST_LENGTH], content[-DIGEST_LENGTH:]
    if body[-len(MARK) :] != MARK:
        raise ValueError("it is truncated, or was not written by mlfast.save")
    if hashlib.sha256(body).hexdigest().encode() != digest:
        raise ValueError("it was altered after it was saved (the checksum differs)")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        # Compressed or overlapping members could unpack to any size.
        compressed = any(member.compress_type != zipfile.ZIP_STORED for member in members)
        if compressed or sum(member.compress_size for member in members) > len(content):
            raise ValueError("its members are compressed or overlap")
        document = json.loads(archive.read(DOCUMENT))
        version = check_format(document["format"])
        arrays = [_parse_array(archive.read(f"{n}.npy")) for n in range(len(members) - 1)]
    # An empty array takes no bytes, but a loop over its rows would still take time.
    if any(math.prod(takewhile(bool, array.shape)) > len(content) for array in arrays):
        raise ValueError("it holds an empty array with more rows than the file has bytes")
    return document["model"], arrays, version


def _parse_array(content: bytes) -> NDArray[Any]:
    """Unlike `numpy.load`, allocate for the bytes that are there, whatever the header says."""
    stream = io.BytesIO(content)
    npy.read_magic(stream)
    shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
    if dtype.kind not in ARRAY_KINDS:
        raise ValueError(f"it holds an array of {dtype}")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    array = values.reshape(shape, order="F" if fortran_order else "C")
    return array.astype(dtype.newbyteorder("="), order="C")
