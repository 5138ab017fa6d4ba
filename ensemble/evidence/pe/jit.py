"""How the loops over a file's bytes are compiled. With NUMBA_DISABLE_JIT=1 they run as plain Python."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts for kernels. An unsigned index spares the test for a negative one; a byte must be widened to take
# part in signed arithmetic.
_COMPILED = not vars(numba.config)["DISABLE_JIT"]
unsigned = cast(Callable[[Any], int], np.uint64 if _COMPILED else int)
signed = cast(Callable[[Any], int], np.int64 if _COMPILED else int)


def kernel(function: Function) -> Function:
    """Compile on the first call, and keep the machine code on disk for later processes."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:  # no folder is writable: each process compiles for itself
        return cast(Function, numba.njit(nogil=True)(function))


def helper(function: Function) -> Function:
    """A function that only kernels call. It is compiled into them, and needs no cache or wrapper."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options)(function))
