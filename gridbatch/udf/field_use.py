"""Which fields a function can read, from its bytecode, so that the others need not be loaded."""

import dis
import inspect
from collections.abc import Sequence
from types import CodeType, FunctionType, MethodType

from gridbatch.udf.reach import Reach
from gridbatch.udf.records import BatchRecord

_LOOKS_AT_FRAMES = frozenset(
    (
        *("locals", "vars", "eval", "exec", "breakpoint", "set_trace", "super"),
        *(
            "_getframe",
            "currentframe",
            "f_locals",
            "f_back",
            "stack",
            "globals",
            "__import__",
            "to_pandas",
        ),
    )
)
_NAMES_A_VARIABLE = frozenset((*dis.haslocal, *dis.hasfree))
_LOADS = frozenset(("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF"))
_ENDS_IN_A_LOAD = ("_LOAD_FAST", "_LOAD_FAST_BORROW")
_LOADS_A_CELL = frozenset(("LOAD_CLOSURE", "LOAD_FAST", "LOAD_FAST_BORROW"))
_DOES_NOTHING = frozenset(("EXTENDED_ARG", "NOP", "NOT_TAKEN", "MAKE_CELL"))
_PASSES_ON = frozenset(("RETURN_VALUE", "YIELD_VALUE", "DICT_UPDATE"))


def fields_read(fn: object, num_arguments: int) -> tuple[frozenset[str] | None, ...]:
    """For each record argument, the only fields that `fn` can read; None if that is not certain."""
    code, names = _record_parameters(fn, num_arguments)
    if code is None or _may_look_at_frames(fn):
        return (None,) * num_arguments
    return tuple(_uses(code, name, frozenset()) for name in names)


def _may_look_at_frames(fn: object) -> bool:
    """Whatever a function calls can read its variables, as pandas's `query` and DuckDB do."""
    reach = Reach([fn])
    return not reach.is_complete or not _LOOKS_AT_FRAMES.isdisjoint(reach.names)


def keeps_no_record(fn: object, num_arguments: int) -> bool:
    """Whether it is certain that a record leaves `fn` only by being returned or yielded."""
    code, names = _record_parameters(fn, num_arguments)
    return code is not None and all(
        name not in code.co_cellvars and _uses(code, name, _PASSES_ON) is not None for name in names
    )


def _record_parameters(fn: object, count: int) -> tuple[CodeType | None, tuple[str, ...]]:
    code, skipped = _code_of(fn)
    if code is None or code.co_argcount < skipped + count:
        return None, ()
    return code, code.co_varnames[skipped : skipped + count]


def _code_of(fn: object) -> tuple[CodeType | None, int]:
    """The code that a call runs, and how many parameters come before the records."""
    if isinstance(fn, FunctionType):
        return fn.__code__, 0
    if isinstance(fn, MethodType):
        method = fn.__func__
    elif isinstance(fn, type) and any("__new__" in vars(base) for base in fn.__mro__[:-1]):
        return None, 0
    else:
        method = inspect.getattr_static(fn if isinstance(fn, type) else type(fn), "__call__", None)
    return (method.__code__, 1) if isinstance(method, FunctionType) else (None, 0)


def _uses(code: CodeType, variable: str, allowed: frozenset[str]) -> frozenset[str] | None:
    """The fields read, or None if the record is used otherwise than by that or by `allowed`."""
    if not _LOOKS_AT_FRAMES.isdisjoint(code.co_names):
        return None
    instructions = [i for i in dis.get_instructions(code) if i.opname not in _DOES_NOTHING]
    fields: set[str] = set()
    is_in_cell = variable in code.co_cellvars + code.co_freevars
    for position, instruction in enumerate(instructions):
        if instruction.opcode not in _NAMES_A_VARIABLE:
            continue
        # Python 3.13 joins two instructions in one, of which only the second can be a field's read.
        *others, name = (
            instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
        )
        if variable in others:
            return None
        # These load the cell itself, for a nested function, whose code is read below.
        if name != variable or (is_in_cell and instruction.opname in _LOADS_A_CELL):
            continue
        if instruction.opname not in _LOADS and not instruction.opname.endswith(_ENDS_IN_A_LOAD):
            return None
        if instructions[position + 1].opname in allowed:
            continue
        if (used := _use_after_load(instructions[position + 1 : position + 3])) is None:
            return None
        fields |= used
    for nested in code.co_consts:
        if isinstance(nested, CodeType) and variable in nested.co_freevars:
            if (inner := _uses(nested, variable, allowed)) is None:
                return None
            fields |= inner
    return frozenset(fields)


def _use_after_load(following: Sequence[dis.Instruction]) -> set[str] | None:
    """The fields read by the instructions that come straight after the record is loaded."""
    first, second = following[0], following[-1]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return (
            None
            if hasattr(BatchRecord, first.argval) or first.argval.startswith("_")
            else {first.argval}
        )
    if first.opname == "LOAD_CONST":
        is_subscript = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"  # From 3.14 on.
        if isinstance(first.argval, str) and is_subscript:
            return {first.argval}
        return set() if second.opname == "IS_OP" else None
    # A record is true whatever fields it has.
    return set() if first.opname.startswith(("POP_JUMP_", "TO_BOOL")) else None
