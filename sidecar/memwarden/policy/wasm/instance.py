"""One instance of a compiled policy module, for one thread at a time."""

import ctypes
import math
import time
import weakref
from collections.abc import Mapping

import orjson
import wasmtime

from memwarden.core.validation import MIB
from memwarden.policy.builtins import BUILTINS, values
from memwarden.policy.loaded import Evaluation, EvaluationFailed
from memwarden.policy.modules import PATH
from memwarden.policy.wasm.corrections import HOST_NUMBERS
from memwarden.policy.wasm.ffi import Overtime, Trapped, WasmExport, WasmImport

TICK = 0.01
"""The seconds between two of the engine's epochs."""
_SLICE = TICK
_PROMPT = _SLICE / 2
"""Both are in CPU time: a busy machine, or a wait for the GIL, says nothing about a policy."""
_EXTRA_TICKS = 4
"""How often a slice outlasts its deadline. Each stall takes one, and many would hold the loop."""
_MOST_MEMORY = 1024 * MIB
_WORKING_MEMORY = 256 * MIB
_PARSED_BYTES = 100
"""The most that a byte of JSON takes once parsed, as in a list of digits."""
_SHORT_TEXT = 2048
_PAGE = 64 * 1024
_NO_DEADLINE = 1 << 40
_OUT_OF_MEMORY = "it ran out of memory"
_CAUSES: Mapping[wasmtime.TrapCode | None, str] = {
    wasmtime.TrapCode.MEMORY_OUT_OF_BOUNDS: _OUT_OF_MEMORY,
}


class Instance:
    """After a failure its heap may be in any state, so it must not be used again."""

    def __init__(self, engine: wasmtime.Engine, module: wasmtime.Module, data: bytes) -> None:
        store = self._store = wasmtime.Store(engine)
        store.set_epoch_deadline(_NO_DEADLINE)
        self._cause: str | None = None
        self._inline = self._slow_builtin = False
        self._began, self._extra_ticks = 0.0, 0
        # A cycle would keep the memory until the next full collection.
        this = weakref.proxy(self)
        self._overtime = Overtime(store, lambda: Instance._may_go_on(this))
        self._imports: list[WasmImport] = []
        linked = [self._link(wanted, this) for wanted in module.imports]
        exports = wasmtime.Instance(store, module, linked).exports(store)
        # The engine is configured never to move a memory.
        self._base = ctypes.addressof(self._memory.data_ptr(store).contents)
        self._eval, self._malloc, self._parse, self._dump = (
            WasmExport(store, exports[name])
            for name in ("opa_eval", "opa_malloc", "opa_value_parse", "opa_value_dump")
        )
        try:
            listed, entries = (
                orjson.loads(self._read(self._dump(WasmExport(store, exports[name])())))
                for name in ("builtins", "entrypoints")
            )
            # A policy's annotations may add entry points of their own.
            self._entry = entries[PATH]
            self.builtins: Mapping[int, str] = {number: name for name, number in listed.items()}
            self._data = self._value(data)
            self._heap = WasmExport(store, exports["opa_heap_ptr_get"])()
        except Trapped:
            raise EvaluationFailed(_OUT_OF_MEMORY) from None
        # Inputs are written there, and a bundle's module was compiled by someone else.
        if not 0 < self._heap <= self._memory.data_len(store):
            raise EvaluationFailed("its heap is outside its memory")

    @property
    def grown(self) -> int:
        """The bytes that evaluations have added. WebAssembly never gives them back."""
        return self._memory.data_len(self._store) - self._heap

    def evaluate(self, request: bytes, timeout: float | None) -> Evaluation:
        """With no timeout it gets one slice, and gives up on builtins that could take long."""
        self._inline, self._slow_builtin, self._began = timeout is None, False, time.thread_time()
        self._extra_ticks = _EXTRA_TICKS if self._inline else 0
        # The present tick is partly gone, and the clock may be one behind.
        ticks = math.ceil((timeout or 0) / TICK) + 2
        self._store.set_limits(self._heap + _WORKING_MEMORY + _PARSED_BYTES * len(request))
        try:
            if (short := len(request) - self.grown) >= 0:
                self._memory.grow(self._store, short // _PAGE + 1)
            ctypes.memmove(self._base + self._heap, request, len(request))
            self._store.set_epoch_deadline(ticks)
            end = self._heap + len(request)
            free = end + -end % 8
            output = self._eval(0, self._entry, self._data, self._heap, len(request), free, 0)
            results = orjson.loads(self._read(output))
        except wasmtime.WasmtimeError:
            raise EvaluationFailed(_OUT_OF_MEMORY) from None
        except orjson.JSONDecodeError:
            raise EvaluationFailed("its answer is not valid JSON") from None
        except Trapped as trap:
            raise EvaluationFailed(self._cause or _CAUSES.get(trap.code, "it crashed")) from None
        prompt = not self._slow_builtin and time.thread_time() - self._began <= _PROMPT
        return Evaluation(results[0]["result"] if results else {}, prompt)

    def close(self) -> None:
        """Free the memory now, though a traceback may still refer to the instance."""
        self._store.close()

    def _link(
        self, wanted: wasmtime.ImportType, this: "Instance"
    ) -> wasmtime.Func | wasmtime.Memory:
        kind = wanted.type
        if isinstance(kind, wasmtime.MemoryType):
            limits = wasmtime.Limits(kind.limits.min + 2, _MOST_MEMORY // _PAGE)
            self._memory = wasmtime.Memory(self._store, wasmtime.MemoryType(limits))
            return self._memory
        assert isinstance(kind, wasmtime.FuncType)
        method = Instance._builtin if kind.results else Instance._abort
        self._imports.append(WasmImport(self._store, kind, lambda *args: method(this, *args)))
        return self._imports[-1].function

    def _may_go_on(self) -> bool:
        if self._extra_ticks and time.thread_time() - self._began < _SLICE:
            self._extra_ticks -= 1
            return True
        self._cause = "it timed out"
        return False

    def _abort(self, message: int) -> None:
        text = self._read(message)
        if b"conflict" in text:
            self._cause = "a rule gave conflicting values"
        else:
            self._cause = _OUT_OF_MEMORY if b"opa_malloc" in text else "it was aborted"

    def _builtin(self, number: int, _context: int, *addresses: int) -> int | None:
        name = HOST_NUMBERS.get(number) or self.builtins[number]
        try:
            dumped = [self._read(self._dump(address)) for address in addresses]
            if name.startswith("regex.") and sum(map(len, dumped)) > _SHORT_TEXT:
                self._slow_builtin = True  # and nothing can interrupt a builtin
                if self._inline:
                    return None
            return self._value(values.encode(BUILTINS[name](*map(values.parse, dumped))))
        except values.Undefined:
            return 0
        except Trapped as trap:
            self._cause = self._cause or _CAUSES.get(trap.code)
        except Exception:
            self._cause = f"the embedded engine can't compute {name} for these arguments"
        return None

    def _value(self, text: bytes) -> int:
        address = self._malloc(len(text))
        # A write past the end would be this process's fault, not a trap.
        if not 0 < address <= self._memory.data_len(self._store) - len(text):
            raise Trapped(wasmtime.TrapCode.MEMORY_OUT_OF_BOUNDS)
        ctypes.memmove(self._base + address, text, len(text))
        if not (value := self._parse(address, len(text))):
            raise Trapped(None)
        return value

    def _read(self, address: int) -> bytes:
        if not 0 < address < self._memory.data_len(self._store):
            raise Trapped(None)
        return ctypes.string_at(self._base + address)
