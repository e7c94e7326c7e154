"""The one way that kernels are compiled."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

from spark_rec.shipping import code_digest


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, cached on disk, without the GIL so that threads can run blocks side by side."""
    # A kernel that is first compiled from an inlined function would otherwise inherit `forceinline`.
    options = {"forceinline": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    _prefer_executor_folder()
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        cached = njit(cache=True, **options)(function)
        # For source in a zip, Numba would find that out only after compiling, and fail.
        if _writable(cached.stats.cache_path):
            # Numba watches only the kernel's own file, and would keep stale copies of what it calls.
            index = cached._cache._cache_file
            index._source_stamp = code_digest("kernels")
            # Only the version is compared before the index is unpickled, with types that may no longer exist.
            index._version = index._version, index._source_stamp
            return cached
    return njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a piece of an inner loop into the kernels that call it. Python cannot call it."""
    return njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(
        function
    )


@cache
def _prefer_executor_folder() -> None:
    """Where Numba cannot cache beside the source, it uses the user's cache folder.

    A Spark worker takes its executor's scratch folder for that if the user's is not writable, or if the
    source is a shipped zip, whose path is new in each executor and would fill a lasting cache with copies.
    """
    if "SPARK_REC_WORKER" in os.environ:
        home = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))  # noqa: PTH111 - never raises
        if not (Path(__file__).exists() and _writable(home)):
            os.environ["XDG_CACHE_HOME"] = os.environ["SPARK_LOCAL_DIRS"].split(",")[0]


@cache
def _writable(folder: str) -> bool:
    with suppress(OSError):
        Path(folder).mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)
