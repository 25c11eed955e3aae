"""Everything that calling a user's function could come to use, found without calling it."""

import dis
import functools
import gc
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

from gridbatch.udf.shipping.local_modules import imports_of, is_local_path

_MOST_OBJECTS = 100_000
_DEBUGGERS = {"bdb", "code", "ctypes", "gc", "importlib", "inspect", "pdb", "traceback"}
_KNOWN_LIBRARIES = (sys.stdlib_module_names - _DEBUGGERS) | {"gridbatch", "numpy", "pyarrow"}
"""These use what they are given, and nothing else of their caller's."""
_ATOMS = frozenset((type(None), bool, int, float, str, bytes))


def _is_known(module: object) -> bool:
    return str(module).partition(".")[0] in _KNOWN_LIBRARIES


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=4096)
def _global_names(code: CodeType) -> frozenset[str]:
    return frozenset(
        instruction.argval
        for each in _codes(code)
        for instruction in dis.get_instructions(each)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )


class Reach:
    def __init__(self, roots: Iterable[object]) -> None:
        self.names: set[str] = set()
        """Of the variables, attributes and built-in functions that the user's code mentions."""
        self.global_names: list[frozenset[str]] = []
        """For each of the user's functions."""
        self.variables: set[tuple[str, str]] = set()
        """The variables of the user's modules that it may read, each as its module and name."""
        self.is_complete = True
        """False if it leads into a library that could do anything, or to too much data."""
        self._modules: dict[str, ModuleType] = {}
        seen: dict[int, object] = {}
        pending = list(roots)
        while pending or (pending := self._new_attributes()):
            value = pending.pop()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if len(seen) > _MOST_OBJECTS and not callable(value):
                self.is_complete = False
                continue
            parts = list(self._parts(value))
            if not _ATOMS.issuperset(map(type, parts)):
                pending += (part for part in parts if type(part) not in _ATOMS)

    def _parts(self, value: object) -> Iterable[object]:
        if isinstance(value, ModuleType):
            if self._is_users(value.__name__):
                self._modules[value.__name__] = value
            return ()
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            is_users = self._is_users(value.__module__)
            return (*value.__bases__, *vars(value).values()) if is_users else ()
        if isinstance(value, BuiltinFunctionType):
            self.names.add(value.__name__)
            self._is_users(value.__module__ or "builtins")
            return (value.__self__,)
        module = type(value).__module__
        if _is_known(module) or self._is_users(module):
            return (type(value), *gc.get_referents(value))
        return ()

    def _function_parts(self, function: FunctionType) -> Iterator[object]:
        # A library's decorator holds the user's function in one of these.
        yield from (function.__closure__, function.__defaults__, function.__kwdefaults__)
        yield vars(function)
        code, scope = function.__code__, function.__globals__
        if not self._is_users(module := scope.get("__name__", "")):
            return
        self.names.update(*(each.co_names for each in _codes(code)))
        self.global_names.append(_global_names(code))
        for name in _global_names(code) & scope.keys():
            self.variables.add((module, name))
            yield scope[name]
        for name in imports_of(code, scope.get("__package__")):
            if name in sys.modules:
                yield sys.modules[name]
            elif not _is_known(name) and name.rpartition(".")[0] not in sys.modules:
                self.is_complete = False

    def _new_attributes(self) -> list[object]:
        """A module can be passed around, so any name in the code may be one of its attributes."""
        found = []
        for module_name, module in self._modules.items():
            for name in self.names & vars(module).keys():
                if (module_name, name) not in self.variables:
                    self.variables.add((module_name, name))
                    found.append(vars(module)[name])
        return found

    def _is_users(self, module: str) -> bool:
        """Also notes a module that is neither the user's nor known."""
        if _is_known(module):
            return False
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        if module == "__main__" or file is None or (file.endswith(".py") and is_local_path(file)):
            return True
        self.is_complete = False
        return False
