"""Numba compilation of the per-frame and per-tick kernels."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

# The arguments of LLVM's prefetch intrinsic.
_FOR_READING = 0
_KEEP_IN_EVERY_CACHE = 3
_DATA_CACHE = 1


def compile_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on first use, and cache it on disk. The flags let sums vectorise, but preserve NaN."""
    jit = numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    return cast(Callable[P, R], jit(function))


def _define_prefetch(_typing_context: Any, _address: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], function_type)
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, int32(_FOR_READING), int32(_KEEP_IN_EVERY_CACHE), int32(_DATA_CACHE)])

    return numba.void(numba.uintp), generate_code


# For use in a kernel: start loading the cache line at an address, without waiting for it. An invalid one is ignored.
prefetch = cast(Callable[[int], None], intrinsic(_define_prefetch))
