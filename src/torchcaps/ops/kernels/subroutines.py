"""Functions that kernels call, which become machine code only as parts of those kernels.

Numba would optimise each and generate its code, and then do both again in every caller. That was
half of the wait on first use.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

OPTIONS = {"error_model": "numpy", "_nrt": False}
# The classes below override private methods. With any other release, compiling only takes longer.
_TESTED_NUMBA = ("0.68.",)


class _WithoutEnvironment:
    """A code generator for a function that Python never calls."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, *_: Any) -> None:
        pass


class _ForLinking(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Pipeline(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        library = _ForLinking(_WithoutEnvironment(target.codegen()), "subroutine")
        super().__init__(typing, target, library, *others)


subroutine = functools.partial(
    numba.njit,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    no_rewrites=True,
    pipeline_class=_Pipeline if numba.__version__.startswith(_TESTED_NUMBA) else Compiler,
    **OPTIONS,
)


def typed_subroutine(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """A `subroutine` that is compiled once, for `signature`, however its callers spell constants.

    Given a signature, Numba compiles at import, even when every kernel is in the cache. This
    waits until a kernel that is being compiled asks for the function's type.
    """

    class Deferred:
        def __init__(self, function: Callable[..., Any]) -> None:
            self._function = function

        @functools.cached_property
        def _numba_type_(self) -> Any:
            self._dispatcher = subroutine(signature)(self._function)  # the type does not hold it
            return numba.typeof(self._dispatcher)

    return Deferred
