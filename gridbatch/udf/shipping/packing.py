"""Sending the user's code to executors: a pickle, with the source of the local modules it needs.

A blob is the format's version (one byte), Python's major and minor version (a byte each), the
header's length (four bytes, little-endian), the pickled header, and the pickled object.
"""

import contextlib
import functools
import importlib.util
import io
import linecache
import marshal
import pickle
import struct
import sys
import uuid
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from gridbatch.model.errors import JobError, UsageError, VersionError
from gridbatch.model.tracebacks import describe_exception
from gridbatch.model.version import PYTHON_VERSION
from gridbatch.udf.shipping.decorated import reduce_decorated
from gridbatch.udf.shipping.local_modules import (
    LocalModule,
    find_local_modules,
    imports_of,
    is_local_path,
)
from gridbatch.udf.shipping.module_variables import Variable, variables_read, warn_of_changes
from gridbatch.udf.shipping.moved import load_pickle
from gridbatch.udf.shipping.shipped_modules import modules_apart, use_modules

BLOB_FORMAT_VERSION = 1
_PREFIX = struct.Struct("<BBBI")
_THIS_PROCESS = uuid.uuid4().hex
_kept: dict[str, object] = {}


@dataclass(frozen=True)
class _Header:
    process: str
    reference: str | None = None
    modules: dict[str, LocalModule] = field(default_factory=dict)
    lines: dict[str, list[str]] = field(default_factory=dict)
    """For tracebacks: the text of scripts and notebook cells whose functions travel by value."""
    variables: tuple[Variable, ...] = ()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules and files that the pickled objects come from."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.module_names: set[str] = set()
        self.functions: list[FunctionType] = []
        self.named: list[Any] = []
        """The functions and classes that travel as their names."""
        self.latest: object = None

    def reducer_override(self, obj: Any) -> Any:
        self.latest = obj
        if isinstance(obj, CodeType):  # cloudpickle would drop the file name that tracebacks need.
            return marshal.loads, (marshal.dumps(obj),)
        if (reduced := reduce_decorated(obj)) is not NotImplemented:
            return reduced
        reduced = super().reducer_override(obj)
        if isinstance(obj, ModuleType):
            self.module_names.add(obj.__name__)
        elif isinstance(obj, FunctionType) and reduced is not NotImplemented:
            self.functions.append(obj)
            self.module_names |= imports_of(obj.__code__, obj.__globals__.get("__package__"))
        elif reduced is NotImplemented:
            owner = obj if callable(obj) else type(obj)
            if isinstance(module_name := getattr(owner, "__module__", None), str):
                self.module_names.add(module_name)
                self.named.append(owner)
        return reduced


def _variables(function: FunctionType) -> dict[str, object]:
    """What a function uses from outside itself."""
    code, scope = function.__code__, function.__globals__
    variables = {name: scope[name] for name in code.co_names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            variables[name] = cell.cell_contents
    return variables


def _culprit(pickler: _Pickler) -> str:
    what = f"a {type(pickler.latest).__module__}.{type(pickler.latest).__qualname__} object"
    for function in reversed(pickler.functions):
        for name, value in _variables(function).items():
            try:
                cloudpickle.dumps(value)
            except Exception:
                return f"{function.__qualname__} uses {name!r}, which is or holds {what}"
    return f"it holds {what}"


def _blob(header: _Header, payload: bytes = b"") -> bytes:
    pickled = pickle.dumps(header)
    return (
        _PREFIX.pack(BLOB_FORMAT_VERSION, *sys.version_info[:2], len(pickled)) + pickled + payload
    )


def _pickled(obj: object) -> tuple[bytes, _Pickler]:
    payload = io.BytesIO()
    pickler = _Pickler(payload)
    try:
        pickler.dump(obj)
    except Exception as error:
        raise UsageError(
            f"A function cannot be sent to the workers: {_culprit(pickler)} ({error}). Create that"
            " inside the function, or pass a class that creates it in __init__."
        ) from error
    return payload.getvalue(), pickler


def pack(obj: object, *, by_reference: bool = False, with_lines: bool = True) -> bytes:
    """With `by_reference`, `unpack` gives the very object, in this process, until `forget`.

    Without `with_lines`, the blob is fit to be stored: it has neither the script's text, which
    tracebacks show, nor anything about the variables of this run.
    """
    if by_reference:
        reference = uuid.uuid4().hex
        _kept[reference] = obj
        return _blob(_Header(_THIS_PROCESS, reference))
    payload, pickler = _pickled(obj)
    modules = find_local_modules(pickler.module_names)
    files = {function.__code__.co_filename for function in pickler.functions if with_lines}
    files -= {module.file for module in modules.values()}
    lines = {file: linecache.getlines(file) for file in sorted(filter(is_local_path, files))}
    roots = [*pickler.functions, *(one for one in pickler.named if one.__module__ in modules)]
    variables = variables_read(roots, modules) if modules and with_lines else ()
    return _blob(_Header(_THIS_PROCESS, None, modules, lines, variables), payload)


def repack(obj: object, like: bytes) -> bytes:
    """Pack an object that was made from what `like` holds, with that blob's modules and mode.

    It works in an executor, where the user's modules have no files. What is packed by reference
    is forgotten with `like`.
    """
    header_bytes = _PREFIX.unpack_from(like)[-1]
    header, _ = _split(like)
    if header.reference is not None:
        reference = f"{header.reference}/{uuid.uuid4().hex}"
        _kept[reference] = obj
        return _blob(_Header(header.process, reference))
    activate(like)  # Pickle checks that a function's name leads back to that very function.
    return like[: _PREFIX.size + header_bytes] + _pickled(obj)[0]


def _split(blob: bytes) -> tuple[_Header, memoryview]:
    version, major, minor, header_bytes = _PREFIX.unpack_from(blob)
    if version != BLOB_FORMAT_VERSION:
        raise VersionError(
            f"Code was packed in format {version}; this gridbatch reads {BLOB_FORMAT_VERSION}."
        )
    if f"{major}.{minor}" != PYTHON_VERSION:
        raise VersionError(
            f"A function that was packed by Python {major}.{minor} cannot run on Python"
            f" {PYTHON_VERSION}."
        )
    end = _PREFIX.size + header_bytes
    return _read_header(blob[_PREFIX.size : end]), memoryview(blob)[end:]


@functools.lru_cache(maxsize=32)
def _read_header(pickled: bytes) -> _Header:
    header: _Header = load_pickle(pickled)
    for module in header.modules.values():
        if module.file is not None:
            with contextlib.suppress(SyntaxError, ValueError):
                text = importlib.util.decode_source(module.source)
                header.lines[module.file] = io.StringIO(text).readlines()
    return header


def activate(blob: bytes) -> None:
    """Make imports and tracebacks see this blob's modules. Call it before each of its tasks."""
    header, _ = _split(blob)
    if header.process == _THIS_PROCESS:
        return
    use_modules(header.modules)
    for file, lines in header.lines.items():
        # With no time of change, linecache never checks the entry against this machine's disk.
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)


def unpack(blob: bytes, *, beside_job: bool = False) -> Any:
    """With `beside_job`, the object gets its own modules and the running job keeps its own."""
    header, payload = _split(blob)
    if header.reference is not None:
        if header.reference not in _kept:
            raise JobError("The job's functions were left in a debugging client that has gone.")
        return _kept[header.reference]
    if beside_job and header.process != _THIS_PROCESS:
        with modules_apart(header.modules):
            return _load(payload)
    activate(blob)
    obj = _load(payload)
    if header.process != _THIS_PROCESS:
        warn_of_changes(header.variables)
    return obj


def _load(payload: memoryview) -> Any:
    try:
        return load_pickle(payload)
    except BaseException as error:
        advice = ""
        if isinstance(error, ModuleNotFoundError):
            advice = "\nInstalled packages do not travel with a job: install it on every worker."
        raise JobError(
            f"The job's code could not be loaded on a worker: {describe_exception(error)}{advice}"
        ) from error


def forget(blob: bytes) -> None:
    if reference := _split(blob)[0].reference:
        for kept in list(_kept):
            if kept.startswith(reference):
                _kept.pop(kept, None)
