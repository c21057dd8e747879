"""The builtins that OPA's WebAssembly leaves to its host or gets wrong, each as OPA's own.

A builtin raises Undefined where OPA's is undefined. Any other exception means that it can't match
OPA for those arguments, and the policy then gives no answer.
"""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from memwarden.policy.builtins import encodings, numbers, strings, times

_HASHES = ("md5", "sha1", "sha256")

BUILTINS: Mapping[str, Callable[..., Any]] = {
    "sprintf": strings.sprintf,
    "trace": lambda _note: True,
    "time.add_date": times.add_date,
    "time.clock": times.clock,
    "time.date": times.date,
    "time.diff": times.diff,
    "time.weekday": times.weekday,
    "time.parse_duration_ns": times.parse_duration_ns,
    "time.format": times.format_time,
    "time.parse_ns": times.parse_ns,
    "time.parse_rfc3339_ns": partial(times.parse_ns, "RFC3339"),
    "regex.find_n": strings.find_n,
    "regex.replace": strings.regex_replace,
    "regex.split": strings.regex_split,
    "strings.any_prefix_match": partial(strings.any_match, str.startswith),
    "strings.any_suffix_match": partial(strings.any_match, str.endswith),
    "strings.count": strings.count,
    "indexof_n": strings.indexof_n,
    "hex.encode": strings.hex_encode,
    "urlquery.encode": strings.urlquery_encode,
    "base64url.encode_no_pad": strings.base64url_encode_no_pad,
    **{f"crypto.{name}": partial(strings.digest, name) for name in _HASHES},
    **{f"crypto.hmac.{name}": partial(strings.keyed_digest, name) for name in (*_HASHES, "sha512")},
    # wasm/corrections.py asks for the rest, in place of the compiled ones.
    "plus": partial(numbers.binary, operator.add),
    "minus": partial(numbers.binary, operator.sub),
    "mul": numbers.multiply,
    "div": partial(numbers.binary, operator.truediv),
    "rem": numbers.remainder,
    "abs": numbers.absolute,
    "ceil": numbers.ceil,
    "floor": numbers.floor,
    "round": numbers.nearest,
    "sum": numbers.total,
    "product": numbers.product,
    "bits.and": partial(numbers.bitwise, operator.and_),
    "bits.or": partial(numbers.bitwise, operator.or_),
    "bits.xor": partial(numbers.bitwise, operator.xor),
    "bits.negate": partial(numbers.bitwise, operator.invert),
    "bits.lsh": partial(numbers.shift, operator.lshift),
    "bits.rsh": partial(numbers.shift, operator.rshift),
    "format_int": numbers.format_int,
    "to_number": numbers.to_number,
    "base64.decode": encodings.base64_decode,
    "base64.is_valid": encodings.base64_is_valid,
    "base64url.decode": encodings.base64url_decode,
    "json.is_valid": encodings.json_is_valid,
    "json.marshal": encodings.json_marshal,
    "json.unmarshal": encodings.json_unmarshal,
    "net.cidr_contains": encodings.contains,
    "net.cidr_intersects": encodings.intersects,
    "regex.find_all_string_submatch_n": strings.find_groups,
    "regex.is_valid": strings.regex_is_valid,
    "regex.match": strings.has_match,
    "replace": strings.replace,
    "strings.replace_n": strings.replace_n,
    "internal.template_string": strings.template_string,
    "sort": strings.in_order,
    "data key": strings.data_key,
    "data index": strings.data_index,
    "a number in place of a key": strings.unknown,
    "glob pattern": strings.glob_pattern,
    "glob delimiters": strings.glob_delimiters,
}
