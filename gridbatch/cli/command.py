"""What makes a function a client command: shared groups of flags, and errors that name flags."""

import ast
import contextlib
import dataclasses
import functools
import inspect
import re
import shlex
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import typer

from gridbatch.cli.terminal import remark
from gridbatch.client.showing.printing import printable
from gridbatch.model.errors import GridBatchError, UsageError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
TableName = Annotated[str, typer.Argument(metavar="TABLE", help="A stored table.")]

_QUOTED = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
_KEYWORD = re.compile(rf"(?<!\S)([a-z_]+)=(True|False|\d+|{_QUOTED}|(?=[\s.,:;)]|$)|[\[{{])")
_LISTED_OPTION = re.compile(r"(?<=There is no option )'\w+'|(?<=The options are: )[\w, ]+")


def client_command(function: Callable[..., None]) -> Callable[..., None]:
    """Give the command a flag for each field of each dataclass among its parameters."""
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(function)
    def command(*, context: typer.Context, **given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})
        try:
            with _showing_warnings(functools.cache(lambda text: remark(f"Warning: {text}"))):
                function(**given)
        except UsageError as error:
            context.fail(printable(str(error), keep="\n"))

    keyword = inspect.Parameter.KEYWORD_ONLY
    flags = [inspect.Parameter("context", keyword, annotation=typer.Context)]
    for name, parameter in parameters.items():
        flags += [each.replace(kind=keyword) for each in fields.get(name, {0: parameter}).values()]
    vars(command)["__signature__"] = inspect.Signature(flags)
    command.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return command


@contextlib.contextmanager
def _showing_warnings(show: Callable[[str], object]) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: show(str(message))  # type: ignore[assignment]
        yield


def flag_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


@contextlib.contextmanager
def errors_naming(flags: Mapping[str, str]) -> Iterator[None]:
    """Respell the library's keywords in errors and warnings: `quote=''` becomes `--quote ''`."""

    def respell(match: re.Match[str]) -> str:
        flag, value = flags.get(match[1]), match[2]
        if flag is None:
            return match[0]
        if value == "False":
            return flag.replace("--", "--no-")
        if value in ("True", ""):
            return flag
        if value in "[{" or value.isdigit():
            return f"{flag} {value}"
        text = ast.literal_eval(value)
        if flag == "--":  # Each of its values is a flag.
            return f"--{text}"
        return f"{flag} {shlex.quote(text) if text.isprintable() else value}"

    def respell_list(match: re.Match[str]) -> str:
        return ", ".join(flags.get(name, name) for name in match[0].strip("'").split(", "))

    def respelled(message: str) -> str:
        return _LISTED_OPTION.sub(respell_list, _KEYWORD.sub(respell, message))

    show = warnings.showwarning
    try:
        with _showing_warnings(lambda text: show(respelled(text), UserWarning, "", 0)):
            yield
    except GridBatchError as error:
        error.args = (respelled(str(error)),)
        raise
