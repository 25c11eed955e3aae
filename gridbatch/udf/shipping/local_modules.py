"""Finding the user's own modules that some code needs, without importing anything."""

import dis
import functools
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_IMPORT_FUNCTIONS = frozenset(("import_module", "__import__"))


@dataclass(frozen=True)
class LocalModule:
    file: str | None
    """None for a namespace package."""
    source: bytes
    folders: tuple[str, ...] | None
    """A package's `__path__`."""


@functools.lru_cache(maxsize=4096)
def is_local_path(file: str) -> bool:
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not is_installed and not path.is_relative_to(_STANDARD_LIBRARY)


@functools.lru_cache(maxsize=4096)
def imports_of(code: CodeType, package: str | None) -> frozenset[str]:
    """The names that the code, or code nested in it, may import as modules."""
    names: set[str] = set()
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        if instruction.opname != "IMPORT_NAME":
            continue
        level, members = (earlier.argval for earlier in instructions[position - 2 : position])
        try:
            module = importlib.util.resolve_name("." * level + instruction.argval, package)
        except ImportError:
            continue
        names.update([module], (f"{module}.{member}" for member in members or ()))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= imports_of(constant, package)
        elif isinstance(constant, str) and not _IMPORT_FUNCTIONS.isdisjoint(code.co_names):
            names.add(constant)
    return frozenset(names)


@functools.lru_cache(maxsize=1024)
def _read(file: str, package: str, version: tuple[int, int]) -> tuple[bytes, frozenset[str]]:
    source = Path(file).read_bytes()
    try:
        return source, imports_of(compile(source, file, "exec", dont_inherit=True), package)
    except (SyntaxError, ValueError):
        return source, frozenset()  # It is reported, with its line, if the module is imported.


def _locate(name: str, parent: LocalModule | None) -> tuple[str | None, Iterable[str] | None]:
    """A module's file, and its folders if it is a package."""
    if name in sys.modules:
        attributes = getattr(sys.modules[name], "__dict__", {})
        return attributes.get("__file__"), attributes.get("__path__")
    if parent is None:
        spec = importlib.util.find_spec(name)
    else:
        # By its last part alone, since a namespace package looks for its parent in sys.modules.
        last_part = name.rpartition(".")[2]
        spec = importlib.machinery.PathFinder.find_spec(last_part, parent.folders or ())
    if spec is None:
        return None, None
    return spec.origin if spec.has_location else None, spec.submodule_search_locations


def _with_parents(name: str) -> Iterator[str]:
    parts = name.split(".")
    if all(parts) and parts[0] not in ("__main__", "gridbatch"):
        yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def find_local_modules(names: Iterable[str]) -> dict[str, LocalModule]:
    """Those of the named modules that are the user's, with their packages and their imports."""
    found: dict[str, LocalModule | None] = {}
    pending = list(names)
    while pending:
        parent = None
        for name in _with_parents(pending.pop()):
            if name not in found:
                found[name], imports = _load(name, parent)
                pending += imports
            if (parent := found[name]) is None:
                break
    return {name: module for name, module in sorted(found.items()) if module is not None}


def _load(name: str, parent: LocalModule | None) -> tuple[LocalModule | None, frozenset[str]]:
    file, path = _locate(name, parent)
    folders = None if path is None else tuple(path)
    if file is None:
        if folders is not None and (not folders or any(map(is_local_path, folders))):
            return LocalModule(None, b"", folders), frozenset()
    elif file.endswith(".py") and is_local_path(file) and os.path.isfile(file):
        status = os.stat(file)
        package = name if folders is not None else name.rpartition(".")[0]
        source, imports = _read(file, package, (status.st_mtime_ns, status.st_size))
        return LocalModule(file, source, folders), imports
    return None, frozenset()
