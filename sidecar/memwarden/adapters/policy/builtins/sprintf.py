"""OPA's `sprintf`: Go's formatting of integers, floats, and all else as a string."""

import math
import re
from decimal import Decimal
from typing import Any

from memwarden.adapters.policy.builtins.values import Number, Object, Set, Undefined, order, string

_DIRECTIVE = re.compile(r"%([-+# 0]*)(?:\[(\d)\])?(\d{0,4})(?:\.(\d{0,4}))?(.?)", re.DOTALL | re.A)
_ESCAPES = dict(zip("\a\b\f\n\r\t\v\\", "abfnrtv\\", strict=True))
_TYPES = {int: "int", float: "float64", str: "string"}


def sprintf(template: Any, values: Any) -> str:
    if not isinstance(values, list):
        raise Undefined
    operands = [_operand(value) for value in values]
    position, reordered = 0, False

    def directive(match: re.Match[str]) -> str:
        nonlocal position, reordered
        flags, index, width, precision, verb = match.groups()
        if verb.isdigit() or verb in ("*", "[", "T", "p", "w") or "#" in flags:
            raise NotImplementedError
        if index:
            if width or precision is not None or not 0 < int(index) <= len(operands):
                raise NotImplementedError
            position, reordered = int(index) - 1, True
        if verb in ("%", ""):
            return verb or "%!(NOVERB)"
        if position >= len(operands):
            return f"%!{verb}(MISSING)"
        position += 1
        flags = flags.replace("+", "") if verb == "v" else flags
        digits = None if precision is None else int(precision or 0)
        return _format(operands[position - 1], verb, flags, int(width or 0), digits)

    text = _DIRECTIVE.sub(directive, string(template))
    if extra := [] if reordered else operands[position:]:
        text += f"%!(EXTRA {', '.join(_typed(operand, '', 0, None) for operand in extra)})"
    return text


def template_string(parts: list[Any]) -> str:
    """Each expression comes as the set of its values."""
    values = []
    for part in parts:
        if isinstance(part, Set):
            # More than one is an error in OPA too.
            [part] = part.members or ["<undefined>"]
        values.append(part if isinstance(part, str) else _written(part))
    return "".join(values)


def _operand(value: Any) -> int | float | str:
    if not isinstance(value, Number):
        return value if isinstance(value, str) else _written(value)
    if re.fullmatch(r"-?\d+", value.text):
        return int(value.text)
    return number if math.isfinite(number := float(value.text)) else value.text


def _typed(operand: int | float | str, flags: str, width: int, digits: int | None) -> str:
    if isinstance(operand, int) and not -(2**63) <= operand < 2**63:
        raise NotImplementedError
    return f"{_TYPES[type(operand)]}={_format(operand, 'v', flags, width, digits)}"


def _format(operand: Any, verb: str, flags: str, width: int, digits: int | None) -> str:
    body: str | None
    sign, fill = "", "0" if "0" in flags else " "
    if isinstance(operand, int) and verb in "cq":
        valid = 0 <= operand <= 0x10FFFF and not 0xD800 <= operand <= 0xDFFF
        character = chr(operand if valid else 0xFFFD)
        body = character if verb == "c" else _quoted(character, "'", ascii_only="+" in flags)
    elif isinstance(operand, str):
        body = _string(operand[:digits], verb, flags, digits)
    else:
        plus = "+" if "+" in flags else " " * (" " in flags)
        sign = "-" if str(operand).startswith("-") else plus
        if isinstance(operand, float):
            body = _float(abs(operand), verb, digits)
        else:
            body = _integer(abs(operand), verb, digits)
            fill = fill if digits is None else " "
    if body is None:
        return f"%!{verb}({_typed(operand, flags, width, digits)})"
    if "-" in flags:
        return (sign + body).ljust(width)
    return sign + body.rjust(width - len(sign), fill) if fill == "0" else (sign + body).rjust(width)


def _string(text: str, verb: str, flags: str, digits: int | None) -> str | None:
    if verb in "xX":
        if digits is not None or " " in flags:
            raise NotImplementedError
        return text.encode().hex() if verb == "x" else text.encode().hex().upper()
    if verb == "q":
        return _quoted(text, ascii_only="+" in flags)
    return text if verb in "sv" else None


def _integer(number: int, verb: str, digits: int | None) -> str | None:
    if verb in "UO" or digits == number == 0:
        raise NotImplementedError
    if verb == "s" and number >= 2**63:
        return str(number)
    return format(number, verb.replace("v", "d")).zfill(digits or 0) if verb in "vdboxX" else None


def _float(number: float, verb: str, digits: int | None) -> str | None:
    if verb in "feEF":
        return format(number, f".{6 if digits is None else digits}{verb}")
    if verb not in "vg":
        if verb in "GbxX":
            raise NotImplementedError
        return None
    if digits is not None:
        return format(number, f".{digits}g")
    shortest = Decimal(repr(number)).normalize()
    if -4 <= shortest.adjusted() < 6:
        return f"{shortest:f}"
    return f"{shortest.scaleb(-shortest.adjusted()):f}e{shortest.adjusted():+03}"


def _quoted(text: str, mark: str = '"', *, ascii_only: bool = False) -> str:
    def escaped(character: str) -> str:
        if character in _ESCAPES or character == mark:
            return "\\" + _ESCAPES.get(character, mark)
        if character.isprintable() and (character.isascii() or not ascii_only):
            return character
        code = ord(character)
        if code < 0x80:
            return f"\\x{code:02x}"
        return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    return mark + "".join(map(escaped, text)) + mark


def _written(value: Any) -> str:
    """A value as Rego source."""
    match value:
        case str():
            return _quoted(value)
        case Number(text):
            return text
        case list():
            return f"[{', '.join(map(_written, value))}]"
        case Set(members):
            written = map(_written, sorted(members, key=order))
            return f"{{{', '.join(written)}}}" if members else "set()"
        case Object(pairs):
            pairs = sorted(pairs, key=lambda pair: order(pair[0]))
            return f"{{{', '.join(f'{_written(k)}: {_written(v)}' for k, v in pairs)}}}"
    return "null" if value is None else str(value).lower()
