"""Reads and rewrites a WebAssembly module, as far as correcting OPA's output takes.

Whatever isn't as OPA writes it raises LookupError or ValueError.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple

import wasmtime

CALL, LOCAL_GET, LOCAL_SET, LOCAL_TEE, I32_LOAD = 0x10, 0x20, 0x21, 0x22, 0x28
_HEADER = b"\0asm\1\0\0\0"
_CUSTOM, _TYPES, _FUNCTIONS, _CODE = 0, 1, 3, 10
_FUNCTION_NAMES = 1
_I32 = b"\x7f"
# How many numbers follow each opcode that OPA's compiler uses.
_OPERANDS = {
    **dict.fromkeys((0x00, 0x01, 0x05, 0x0B, 0x0F, 0x1A, 0x1B, *range(0x45, 0xC5)), 0),
    **dict.fromkeys((0x02, 0x03, 0x04, 0x0C, 0x0D, 0x10, *range(0x20, 0x25), 0x41, 0x42), 1),
    **dict.fromkeys((0x11, *range(0x28, 0x3F)), 2),
}


class Instruction(NamedTuple):
    opcode: int
    operands: bytes

    @classmethod
    def of(cls, opcode: int, *operands: int) -> "Instruction":
        return cls(opcode, b"".join(map(_encoded, operands)))

    @property
    def target(self) -> int:
        """The index of the function or local that it names."""
        return _number(BytesIO(self.operands))


@dataclass(slots=True)
class Function:
    """Its parameters and locals are all i32, as in every function that is compiled from Rego."""

    parameters: int
    locals: int
    code: list[Instruction]

    def new_local(self) -> int:
        self.locals += 1
        return self.parameters + self.locals - 1


class Binary:
    def __init__(self, wasm: bytes) -> None:
        self._sections = list(_sections(wasm.removeprefix(_HEADER)))
        known = dict(self._sections)
        self._types = list(_signatures(BytesIO(known[_TYPES])))
        declared, code = BytesIO(known[_FUNCTIONS]), BytesIO(known[_CODE])
        self._function_types = [_number(declared) for _ in range(_number(declared))]
        self._bodies = [_bytes(code) for _ in range(_number(code))]
        self.indexes = dict(self._names())
        """Of the functions, by name."""
        # Imports are numbered first, and OPA's last function has a name.
        self._imported = max(self.indexes.values()) + 1 - len(self._bodies)

    def read(self, index: int) -> Function:
        body = BytesIO(self._bodies[index - self._imported])
        declared = [(_number(body), body.read(1)) for _ in range(_number(body))]
        if any(kind != _I32 for _, kind in declared):
            raise ValueError("a local is not an i32")
        parameters, _ = self._types[self._function_types[index - self._imported]]
        return Function(len(parameters), sum(count for count, _ in declared), list(_code(body)))

    def write(self, index: int, function: Function) -> None:
        code = b"".join(bytes([opcode]) + operands for opcode, operands in function.code)
        self._bodies[index - self._imported] = _vector([_encoded(function.locals) + _I32]) + code

    def append(self, name: str, text: str) -> None:
        """Add a function in WebAssembly's text format, which calls others by their indexes."""
        compiled = dict(_sections(bytes(wasmtime.wat2wasm(text)).removeprefix(_HEADER)))
        code = BytesIO(compiled[_CODE])
        _number(code)
        self.indexes[name] = self._imported + len(self._bodies)
        self._bodies.append(_bytes(code))
        self._function_types.append(len(self._types))
        self._types.append(next(_signatures(BytesIO(compiled[_TYPES]))))

    def encode(self) -> bytes:
        changed = {
            _TYPES: _vector([b"\x60" + _sized(ins) + _sized(outs) for ins, outs in self._types]),
            _FUNCTIONS: _vector([_encoded(number) for number in self._function_types]),
            _CODE: _vector([_sized(body) for body in self._bodies]),
        }
        sections = (bytes([kind]) + _sized(changed.get(kind, old)) for kind, old in self._sections)
        return _HEADER + b"".join(sections)

    def _names(self) -> Iterator[tuple[str, int]]:
        for kind, content in self._sections:
            if kind == _CUSTOM and _bytes(section := BytesIO(content)) == b"name":
                names = BytesIO(dict(_sections(section.read()))[_FUNCTION_NAMES])
                for _ in range(_number(names)):
                    index = _number(names)
                    yield _bytes(names).decode(), index


def _sections(content: bytes) -> Iterator[tuple[int, bytes]]:
    stream = BytesIO(content)
    while kind := stream.read(1):
        yield kind[0], _bytes(stream)


def _signatures(stream: BytesIO) -> Iterator[tuple[bytes, bytes]]:
    for _ in range(_number(stream)):
        stream.read(1)
        yield _bytes(stream), _bytes(stream)


def _code(stream: BytesIO) -> Iterator[Instruction]:
    while opcode := stream.read(1):
        start = stream.tell()
        for _ in range(_OPERANDS[opcode[0]]):
            _number(stream)
        yield Instruction(opcode[0], stream.getvalue()[start : stream.tell()])


def _number(stream: BytesIO) -> int:
    """In LEB128: seven bits to a byte, the lowest first."""
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("a number is too long")


def _bytes(stream: BytesIO) -> bytes:
    return stream.read(_number(stream))


def _encoded(number: int) -> bytes:
    rest, low = divmod(number, 0x80)
    return bytes([low | 0x80]) + _encoded(rest) if rest else bytes([low])


def _sized(content: bytes) -> bytes:
    return _encoded(len(content)) + content


def _vector(members: Sequence[bytes]) -> bytes:
    return _encoded(len(members)) + b"".join(members)
