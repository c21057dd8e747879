"""Functions, in WebAssembly's text format, that replace parts of OPA's compiled library.

A value is an address, and 0 is undefined. `$opa_*` are the library's functions. Asking the host for
a builtin takes far longer than they do, so the commonest arguments stay with the library.
"""

from collections.abc import Mapping

from memwarden.adapters.policy.builtins import BUILTINS

HOST_NUMBERS: Mapping[int, str] = dict(enumerate(BUILTINS, start=1 << 20))
"""Far above the numbers that a module gives to the builtins that it asks for."""

_NUMBER, _STRING, _ARRAY, _OBJECT, _SET = 3, 4, 5, 6, 7


def _function(parameters: str, body: str, variables: str = "") -> str:
    declared = [f"(param ${name} i32)" for name in parameters.split()]
    declared += "(result i32)", *(f"(local ${name} i32)" for name in variables.split())
    return f"(func {' '.join(declared)} {body})"


def _pass(parameters: str) -> str:
    return " ".join(f"(local.get ${name})" for name in parameters.split())


def _host(builtin: str, parameters: str) -> str:
    number = next(number for number, name in HOST_NUMBERS.items() if name == builtin)
    callee = f"$opa_builtin{len(parameters.split())}"
    return f"(call {callee} (i32.const {number}) (i32.const 0) {_pass(parameters)})"


def _is(variable: str, kind: int) -> str:
    return f"(i32.eq (call $opa_value_type (local.get ${variable})) (i32.const {kind}))"


def _if_any_byte(condition: str) -> str:
    """Whether the condition holds at some `$byte`, number `$at`, of a value's text."""
    body = f"""
        (local.set $text (call $opa_value_dump (local.get $value)))
        (block $end (loop $next
            (local.set $before (local.get $byte))
            (local.set $byte (i32.load8_u (i32.add (local.get $text) (local.get $at))))
            (br_if $end (i32.eqz (local.get $byte)))
            (br_if $end (local.tee $found {condition}))
            (local.set $at (i32.add (local.get $at) (i32.const 1)))
            (br $next)))
        (call $opa_free (local.get $text))
        (local.get $found)"""
    return _function("value", body, "text at byte before found")


def _one_of(variable: str, characters: str) -> str:
    test = f"(i32.eq (local.get ${variable}) (i32.const {ord(characters[0])}))"
    return f"(i32.or {test} {_one_of(variable, characters[1:])})" if characters[1:] else test


def _arithmetic(native: str, builtin: str, parameters: str) -> str:
    """The library counts in decimal and OPA in 64 binary digits. Both are exact for integers."""
    checks = [f"(br_if $host (call $is_inexact {_pass(name)}))" for name in parameters.split()]
    if builtin == "mul":  # OPA's product can be -0
        checks += (f"(br_if $host (call $has_hyphen {_pass(name)}))" for name in "ab")
    body = f"""
        (block $host {" ".join(checks)}
            (local.set $result (call ${native} {_pass(parameters)}))
            (br_if $host (call $is_inexact (local.get $result)))
            (return (local.get $result)))
        {_host(builtin, parameters)}"""
    return _function(parameters, body, "result")


def _data_get(on_hit: str) -> str:
    body = f"""
        (if (local.tee $found (call $opa_value_get (local.get $node) (local.get $key)))
            (then (return (local.get $found))))
        (if (i32.and (i32.or {_is("node", _OBJECT)} {_is("node", _SET)}) {_is("key", _NUMBER)})
            (then (local.set $other {_host("data key", "key")})))
        (if (i32.and {_is("node", _ARRAY)} {_is("key", _STRING)})
            (then (local.set $other {_host("data index", "key")})))
        (if (i32.eqz (local.get $other)) (then (return (i32.const 0))))
        (if (local.tee $found (call $opa_value_get (local.get $node) (local.get $other)))
            (then {on_hit}))
        (local.get $found)"""
    return _function("node key", body, "other found")


# The library's function, and the builtin that it computes, with its parameters.
_ALWAYS_HOSTED = {
    "opa_agg_product": ("product", "a"),
    "opa_agg_sum": ("sum", "a"),
    "opa_arith_divide": ("div", "a b"),
    "opa_arith_ceil": ("ceil", "a"),
    "opa_arith_floor": ("floor", "a"),
    "opa_arith_round": ("round", "a"),
    "opa_base64_decode": ("base64.decode", "a"),
    "opa_base64_is_valid": ("base64.is_valid", "a"),
    "opa_base64_url_decode": ("base64url.decode", "a"),
    "opa_bits_and": ("bits.and", "a b"),
    "opa_bits_negate": ("bits.negate", "a"),
    "opa_bits_or": ("bits.or", "a b"),
    "opa_bits_shiftleft": ("bits.lsh", "a b"),
    "opa_bits_shiftright": ("bits.rsh", "a b"),
    "opa_bits_xor": ("bits.xor", "a b"),
    "opa_cidr_contains": ("net.cidr_contains", "a b"),
    "opa_cidr_intersects": ("net.cidr_intersects", "a b"),
    "opa_json_is_valid": ("json.is_valid", "a"),
    "opa_json_marshal": ("json.marshal", "a"),
    "opa_json_unmarshal": ("json.unmarshal", "a"),
    "opa_regex_find_all_string_submatch": ("regex.find_all_string_submatch_n", "a b c"),
    "opa_regex_is_valid": ("regex.is_valid", "a"),
    "opa_strings_format_int": ("format_int", "a b"),
    "opa_strings_replace_n": ("strings.replace_n", "a b"),
    "opa_template_string": ("internal.template_string", "a"),
}
_ARITHMETIC = {
    "opa_arith_abs": ("abs", "a"),
    "opa_arith_minus": ("minus", "a b"),
    "opa_arith_multiply": ("mul", "a b"),
    "opa_arith_plus": ("plus", "a b"),
    "opa_arith_rem": ("rem", "a b"),
}
_GUARDED = {
    "opa_to_number": _function(
        "a",
        f"""(if (result i32) {_is("a", _STRING)}
            (then {_host("to_number", "a")})
            (else (call $opa_to_number (local.get $a))))""",
    ),
    # OPA finds an empty string between any two bytes, also inside a character.
    "opa_strings_replace": _function(
        "text old new",
        f"""(if {_is("old", _STRING)} (then
            (if (i32.eqz (call $opa_value_length (local.get $old)))
                (then (return {_host("replace", "text old new")})))))
        (call $opa_strings_replace {_pass("text old new")})""",
    ),
    "opa_strings_concat": _function(
        "separator parts",
        f"""(if {_is("parts", _SET)} (then (local.set $parts {_host("sort", "parts")})))
        (call $opa_strings_concat (local.get $separator) (local.get $parts))""",
    ),
    # It is undefined for some patterns that OPA accepts.
    "opa_regex_match": _function(
        "pattern text",
        f"""(if (i32.eqz (call $splits_text (local.get $pattern))) (then
            (if (local.tee $result (call $opa_regex_match (local.get $pattern) (local.get $text)))
                (then (return (local.get $result))))))
        {_host("regex.match", "pattern text")}""",
        "result",
    ),
    "opa_glob_match": _function(
        "pattern stops text",
        f"""(if (call $has_unescaped_mark (local.get $pattern))
            (then (local.set $pattern {_host("glob pattern", "pattern")})))
        (if (call $has_hyphen (local.get $stops))
            (then (local.set $stops {_host("glob delimiters", "stops")})))
        (call $opa_glob_match (local.get $pattern) (local.get $stops) (local.get $text))""",
    ),
}
_REPLACEMENTS = {
    **{name: _function(ps, _host(builtin, ps)) for name, (builtin, ps) in _ALWAYS_HOSTED.items()},
    **{name: _arithmetic(name, *builtin) for name, builtin in _ARITHMETIC.items()},
    **_GUARDED,
}

REPLACED: Mapping[str, str] = {name: f"corrected.{name}" for name in _REPLACEMENTS}
"""For a function of the library, the one that a policy calls in its place."""

FUNCTIONS: Mapping[str, str] = {
    **{REPLACED[name]: text for name, text in _REPLACEMENTS.items()},
    "data_get": _data_get(""),
    # In a rule's value, or where `with` replaces some data, OPA only sometimes takes 3 for "3".
    "uncertain_data_get": _data_get(f"(drop {_host('a number in place of a key', '')})"),
    # A cursor is three words: the present key, the sorted keys, and the position among them.
    "advance": _function(
        "collection key cursor",
        """(if (i32.eqz (local.get $key)) (then
            (if (i32.eqz (local.get $cursor))
                (then (local.set $cursor (call $opa_malloc (i32.const 12)))))
            (i32.store offset=4 (local.get $cursor) (call $sorted_keys (local.get $collection)))
            (i32.store offset=8 (local.get $cursor) (i32.const 0))))
        (if (local.tee $keys (i32.load offset=4 (local.get $cursor)))
            (then
                (local.set $key (i32.load offset=8 (local.get $cursor)))
                (local.set $key (call $opa_value_iter (local.get $keys) (local.get $key)))
                (i32.store offset=8 (local.get $cursor) (local.get $key))
                (if (local.get $key) (then
                    (local.set $key (call $opa_value_get (local.get $keys) (local.get $key))))))
            (else
                (local.set $key (call $opa_value_iter (local.get $collection) (local.get $key)))))
        (i32.store (local.get $cursor) (local.get $key))
        (local.get $cursor)""",
        "keys",
    ),
    # Of an object or a set. Undefined for anything else.
    "sorted_keys": _function(
        "collection",
        f"""(if (i32.eqz (i32.or {_is("collection", _OBJECT)} {_is("collection", _SET)}))
            (then (return (i32.const 0))))
        (local.set $keys (call $opa_array_with_cap (i32.const 0)))
        (loop $next
            (if (local.tee $key (call $opa_value_iter (local.get $collection) (local.get $key)))
                (then (call $opa_array_append (local.get $keys) (local.get $key)) (br $next))))
        (if (result i32) (i32.gt_u (call $opa_value_length (local.get $keys)) (i32.const 1))
            (then {_host("sort", "keys")})
            (else (local.get $keys)))""",
        "keys key",
    ),
    "sorted_walk": _function(
        "value",
        f"""(local.set $value (call $opa_value_transitive_closure (local.get $value)))
        {_host("sort", "value")}""",
    ),
    # A number, but not an integer of at most 19 digits.
    "is_inexact": _function(
        "value",
        f"""(if (i32.eqz (local.get $value)) (then (return (i32.const 0))))
        (if (i32.eqz {_is("value", _NUMBER)}) (then (return (i32.const 0))))
        (call $is_long_or_fraction (local.get $value))""",
    ),
    "is_long_or_fraction": _if_any_byte(
        f"(i32.or {_one_of('byte', '.eE')} (i32.ge_u (local.get $at) (i32.const 19)))"
    ),
    # \B and \C can match inside a character.
    "splits_text": _if_any_byte(f"(i32.and {_one_of('before', chr(92))} {_one_of('byte', 'BC')})"),
    "has_unescaped_mark": _if_any_byte(_one_of("byte", "()$")),
    "has_hyphen": _if_any_byte(_one_of("byte", "-")),
}
