"""Translates CPython's instructions, which differ in each version, into a few actions.

An instruction that has no action of its own *uses* its operands, which counts as reading all that
they contain. So one that a later CPython adds makes the tracer more cautious, and no less right.
"""

import dis
import functools
import operator
import sys
from types import CodeType
from typing import Any, NamedTuple

from .values import NULL, UNKNOWN

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
# These do nothing that matters here, and not every version reports them.
_SILENT = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "RESUME", "PRECALL", "KW_NAMES")
# The starts of the names of instructions that leave no result, or that take no operand.
_NO_RESULT = (
    *("POP_", "STORE_", "DELETE_", "JUMP", "END_FOR", "SETUP_FINALLY", "RETURN_VALUE"),
    *("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_"),
)
_NO_OPERAND = ("LOAD_", "BUILD_", "FOR_ITER")
# These pass a value on, or look only at which object it is.
_NOT_LOOKING = ("POP_TOP", "RETURN_", "IS_OP", "YIELD_VALUE")
# For each result, the position of the operand that it is.
_SHUFFLES = {
    "DUP_TOP": (0, 0),
    "DUP_TOP_TWO": (0, 1, 0, 1),
    "ROT_TWO": (1, 0),
    "ROT_THREE": (2, 0, 1),
    "ROT_FOUR": (3, 0, 1, 2),
}
# Arithmetic that indices and attributes' names are made with, by its sign and its name in 3.10.
_ARITHMETIC = {
    **dict.fromkeys(("+", "ADD"), operator.add),
    **dict.fromkeys(("-", "SUBTRACT"), operator.sub),
    **dict.fromkeys(("%", "MODULO"), operator.mod),
    **dict.fromkeys(("//", "FLOOR_DIVIDE"), operator.floordiv),
}
# Instructions that always have one action, with its number of operands.
_ACTIONS = {
    "STORE_ATTR": ("store_attribute", 2),
    "DELETE_ATTR": ("delete_attribute", 1),
    "STORE_GLOBAL": ("store_global", 1),
    "DELETE_GLOBAL": ("store_global", 0),
    "LOAD_NAME": ("load_name", 0),
    "LOAD_DEREF": ("load_cell", 0),
    "STORE_DEREF": ("store_cell", 1),
    "DELETE_DEREF": ("store_cell", 0),
    "STORE_FAST": ("store_locals", 1),
    "STORE_FAST_STORE_FAST": ("store_locals", 2),
    "DELETE_FAST": ("store_locals", 0),
    "STORE_FAST_LOAD_FAST": ("store_and_load_local", 1),
    "BINARY_SUBSCR": ("load_item", 2),
    "STORE_SUBSCR": ("store_item", 3),
    "DELETE_SUBSCR": ("delete_item", 2),
    "CONTAINS_OP": ("contains", 2),
    "COMPARE_OP": ("compare", 2),
    "GET_ITER": ("iterate", 1),
    "IMPORT_NAME": ("import_module", 2),
    "IMPORT_FROM": ("import_from", 1),
    "FORMAT_SIMPLE": ("format", 1),
}


class Instruction(NamedTuple):
    action: str  # A method of the tracer's Frame. It returns the results.
    operands: int
    argument: Any
    # The offsets that may come next, each with how many values leave the stack on the way there.
    exits: dict[int, int]


def _effect(each: dis.Instruction, jump: bool = False) -> int:
    return dis.stack_effect(each.opcode, each.arg, jump=jump)


def _of_call(each: dis.Instruction, names: tuple[str, ...]) -> tuple[str, int, Any]:
    """The argument is how many operands are the function and its arguments, and the keywords."""
    count = (each.arg or 0) + (1 if each.opname.startswith("CALL_FUNCTION") else 2)
    return "call", count + each.opname.endswith("_KW"), (count, names)


def _of_load(each: dis.Instruction, code: CodeType) -> tuple[str, int, Any] | None:
    name, value, effect = each.opname, each.argval, _effect(each)
    if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        return "push", 0, (value,)
    if name.startswith("LOAD_FAST"):
        cells = code.co_cellvars + code.co_freevars  # From 3.13, this loads the cell itself.
        names = value if isinstance(value, tuple) else (value,)
        return "load_locals", 0, tuple(None if each in cells else each for each in names)
    if name == "LOAD_GLOBAL":
        nulls = (NULL,) * (effect - 1)
        return (
            "load_global",
            0,
            (value, *((nulls, ()) if sys.version_info < (3, 13) else ((), nulls))),
        )
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return "load_attribute", 1, (value, (NULL,) * effect)
    if name == "LOAD_SUPER_ATTR":
        return "load_super_attribute", 3, (value, (NULL,) * (effect + 2))
    return None


def _translate(
    each: dis.Instruction, code: CodeType, names: tuple[str, ...], is_passed: bool
) -> tuple[str, int, Any]:
    """`names` are a call's keywords. `is_passed` says that a call comes next."""
    name, count, effect = each.opname, each.arg or 0, _effect(each)
    if name in _ACTIONS:
        return *_ACTIONS[name], each.argval
    if load := _of_load(each, code):
        return load
    if name in ("CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_KW"):
        return _of_call(each, names)
    if name == "CALL_FUNCTION_EX":
        return "call_unpacked", 1 - effect, None
    if name == "MATCH_CLASS":
        return "match_class", 3, (UNKNOWN,) * (3 + effect)
    if name == "PUSH_NULL":
        return "push", 0, (NULL,)
    if name in _SHUFFLES:
        return "shuffle", max(_SHUFFLES[name]) + 1, _SHUFFLES[name]
    if name == "COPY":
        return "shuffle", count, (*range(count), 0)
    if name == "SWAP":
        return "shuffle", count, (count - 1, *range(1, count - 1), 0)
    if name.startswith(("BINARY_", "INPLACE_")):
        sign = each.argrepr.rstrip("=") if name == "BINARY_OP" else name.partition("_")[2]
        if sign == "[]":
            return "load_item", 2, None
        if sign in _ARITHMETIC:
            return "compute", 2, _ARITHMETIC[sign]
    if name == "FORMAT_VALUE" and not count:
        return "format", 1, None
    if name in ("BUILD_TUPLE", "BUILD_STRING"):
        return name.lower(), count, None
    if name in ("BUILD_MAP", "BUILD_CONST_KEY_MAP") and is_passed:  # Any other may still grow.
        return name.lower(), 1 - effect, None
    if name.endswith("_OR_POP"):
        return "test_and_keep", 1, None
    if name.endswith(("IF_TRUE", "IF_FALSE")) or name in ("TO_BOOL", "UNARY_NOT"):
        return "test", 1, (UNKNOWN,) * (effect + 1)
    if name.startswith(_NO_RESULT):
        operands = max(-effect, 0)
    else:
        operands = max(0 if name.startswith(_NO_OPERAND) else 1, 1 - effect)
    looks = operands and not name.startswith(_NOT_LOOKING) and not name.endswith("_NONE")
    return "use" if looks else "push", operands, (UNKNOWN,) * (operands + effect)


@functools.lru_cache(maxsize=4096)
def instructions(code: CodeType) -> dict[int, Instruction]:
    """By the offset at which CPython reports them, which is that of any prefix."""
    listed: list[tuple[int, dis.Instruction]] = []
    index_at: dict[int, int] = {}  # For each offset, the instruction that is the next to matter.
    keywords: dict[int, tuple[str, ...]] = {}  # By the index of their call.
    prefix = None
    for each in dis.get_instructions(code):
        index_at[each.offset] = len(listed)
        start = each.offset if prefix is None else prefix
        prefix = start if each.opname == "EXTENDED_ARG" else None
        if each.opname == "KW_NAMES":
            keywords[len(listed)] = code.co_consts[each.arg or 0]
        elif each.opname.endswith("_KW"):
            keywords[len(listed)] = listed[-1][1].argval
        if each.opname not in _SILENT:
            listed.append((start, each))
    table = {}
    for index, (start, each) in enumerate(listed):
        keeps = each.opname.endswith("_OR_POP")
        exits = {offset: int(keeps) for offset, _ in listed[index + 1 : index + 2]}
        if each.opcode in _JUMPS and each.argval in index_at:
            dropped = 0 if keeps else _effect(each) - _effect(each, jump=True)
            target = index_at[each.argval]
            # A loop that ends may skip the instructions at its target, and do their work itself.
            for offset, skipped in listed[
                target : target + (3 if each.opname == "FOR_ITER" else 1)
            ]:
                exits.setdefault(offset, dropped)
                dropped -= _effect(skipped)
        is_passed = any(x.opname.startswith("CALL") for _, x in listed[index + 1 : index + 2])
        action = _translate(each, code, keywords.get(index, ()), is_passed)
        table[start] = Instruction(*action, exits)
    return table
