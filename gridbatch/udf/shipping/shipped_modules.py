"""Importing the modules that came with a job, where jobs may hold different versions of one."""

import contextlib
import importlib.abc
import importlib.machinery
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType

from gridbatch.udf.shipping.local_modules import LocalModule

_MOST_EDITIONS = 16


class _Edition(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Modules that agree with each other, and what has been imported from them."""

    def __init__(self) -> None:
        self.modules: dict[str, LocalModule] = {}
        self.imported: dict[str, ModuleType] = {}

    def agrees_with(self, modules: Mapping[str, LocalModule]) -> bool:
        return all(self.modules.get(name, module) == module for name, module in modules.items())

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        module = self.modules.get(name)
        if module is None:
            return None
        if module.file is None:
            # Other parts of a namespace package may be installed here.
            installed = importlib.machinery.PathFinder.find_spec(name, path)
            if installed is not None and installed.origin is None:
                return installed
        spec = importlib.machinery.ModuleSpec(name, self, origin=module.file)
        spec.has_location = module.file is not None
        if module.folders is not None:
            spec.submodule_search_locations = list(module.folders)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        shipped = self.modules[module.__name__]
        if shipped.file is not None:
            exec(compile(shipped.source, shipped.file, "exec", dont_inherit=True), vars(module))


_editions: deque[_Edition] = deque(maxlen=_MOST_EDITIONS)
_last_resort = _Edition()


def use_modules(modules: Mapping[str, LocalModule]) -> None:
    """From now on, importing one of these names gives this version of it."""
    current = next((known for known in _editions if known in sys.meta_path), None)
    # Editions only grow, so the same modules always come to the same one.
    edition = next((known for known in _editions if known.agrees_with(modules)), None)
    if edition is None:
        _editions.append(edition := _Edition())
    if edition is not current:
        if current is not None:
            sys.meta_path.remove(current)
            current.imported = _remove_imported(current.modules)
        _remove_imported(edition.modules)
        sys.modules.update(edition.imported)
        sys.meta_path.insert(0, edition)
    added = {name: module for name, module in modules.items() if name not in edition.modules}
    _remove_imported(added)
    edition.modules |= added


@contextlib.contextmanager
def modules_apart(modules: Mapping[str, LocalModule]) -> Iterator[None]:
    """Imports in the block get these versions, and those after it get the job's again."""
    edition = _Edition()
    edition.modules.update(modules)
    displaced = _remove_imported(modules)
    sys.meta_path.insert(0, edition)
    try:
        yield
    finally:
        sys.meta_path.remove(edition)
        _remove_imported(modules)
        sys.modules.update(displaced)
    # What was loaded may import more when it is called, which the job need not have brought.
    for name, module in modules.items():
        is_stale = _last_resort.modules.get(name, module) != module
        if is_stale and getattr(sys.modules.get(name), "__loader__", None) is _last_resort:
            del sys.modules[name]
    _last_resort.modules.update(modules)
    if modules and _last_resort not in sys.meta_path:
        sys.meta_path.append(_last_resort)


def _remove_imported(modules: Mapping[str, LocalModule]) -> dict[str, ModuleType]:
    """Take these out of `sys.modules`, with whatever was imported from inside their packages."""
    inside = tuple(f"{name}." for name in modules)
    names = (
        [name for name in sys.modules if name in modules or name.startswith(inside)]
        if modules
        else []
    )
    return {name: sys.modules.pop(name) for name in names}
