"""Calls into and out of WebAssembly through wasmtime's C API.

wasmtime-py's own wrappers take longer than a whole decision, and keep callbacks and their
exceptions in globals that threads would share. This is the only file that uses its private
bindings. Every parameter and result in OPA's interface is an i32.

A signal handler that raises does so on entry to a callback, where nothing can catch it, and ctypes
then gives wasmtime an undefined result. So the sidecar's handlers must never raise.
"""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

import wasmtime
from wasmtime import _ffi

_c: Any = _ffi
_NO_FINALIZER = ctypes.cast(0, ctypes.CFUNCTYPE(None, ctypes.c_void_p))
_DeadlineCallback = ctypes.CFUNCTYPE(
    ctypes.c_size_t,
    ctypes.POINTER(_c.wasmtime_context_t),
    ctypes.c_void_p,
    ctypes.POINTER(ctypes.c_uint64),
    ctypes.POINTER(_c.wasmtime_update_deadline_kind_t),
)


class Trapped(Exception):
    def __init__(self, code: wasmtime.TrapCode | None) -> None:
        self.code = code


class WasmExport:
    """The caller must pass as many arguments as the function takes: nothing checks."""

    def __init__(self, store: wasmtime.Store, function: object) -> None:
        assert isinstance(function, wasmtime.Func)
        self._store = store
        self._function = ctypes.byref(function._func)
        self._slots = (_c.wasmtime_val_raw_t * max(len(function.type(store).params), 1))()

    def __call__(self, *arguments: int) -> int:
        slots = self._slots
        for i, argument in enumerate(arguments):
            slots[i].i32 = argument
        trap = ctypes.POINTER(_c.wasm_trap_t)()
        error = _c.wasmtime_func_call_unchecked(
            self._store._context(), self._function, slots, len(slots), ctypes.byref(trap)
        )
        if error:
            _c.wasmtime_error_delete(error)
            raise Trapped(None)
        if trap:
            raise Trapped(wasmtime.Trap._from_ptr(trap).trap_code)
        return int(slots[0].i32)


class Overtime:
    """Asked at a store's epoch deadline: one more tick, or a trap? Keep it as long as its store."""

    def __init__(self, store: wasmtime.Store, granted: Callable[[], bool]) -> None:
        def call(_context: Any, _data: Any, ticks: Any, _kind: Any) -> int:
            # ctypes would print an exception, and let the evaluation carry on.
            with contextlib.suppress(BaseException):
                if granted():
                    ticks[0] = 1
                    return 0
            return ctypes.cast(_c.wasmtime_error_new(b"deadline"), ctypes.c_void_p).value or 0

        self._callback = _DeadlineCallback(call)
        _c.wasmtime_store_epoch_deadline_callback(store.ptr(), self._callback, None, _NO_FINALIZER)


class WasmImport:
    """A host function, which traps by returning None. Keep it for as long as its store."""

    def __init__(
        self, store: wasmtime.Store, kind: wasmtime.FuncType, function: Callable[..., int | None]
    ) -> None:
        count, returns = len(kind.params), bool(kind.results)

        def call(_env: Any, _caller: Any, slots: Any, _count: int) -> int:
            try:
                result = function(*(slots[i].i32 for i in range(count)))
            except BaseException:
                # ctypes would print it and carry on as though the call had succeeded.
                result = None
            if result is None:
                return ctypes.cast(_c.wasmtime_trap_new(b"host", 4), ctypes.c_void_p).value or 0
            if returns:
                slots[0].i32 = result
            return 0

        self._callback = _c.wasmtime_func_unchecked_callback_t(call)
        raw = _c.wasmtime_func_t()
        _c.wasmtime_func_new_unchecked(
            store._context(), kind.ptr(), self._callback, None, _NO_FINALIZER, ctypes.byref(raw)
        )
        self.function = wasmtime.Func._from_raw(raw)
