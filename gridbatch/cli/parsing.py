"""Options whose text the library parses."""

from collections.abc import Callable
from typing import Any

import typer

from gridbatch.model.errors import UsageError
from gridbatch.net.addresses import split_address


def parsed_option(parse: Callable[[str], object], metavar: str, help: str) -> Any:
    """Return an option for which a UsageError from `parse` is wrong usage, with exit status 2."""

    def parser(text: str) -> object:
        try:
            return parse(text)
        except UsageError as error:
            raise typer.BadParameter(str(error)) from error

    return typer.Option(parser=parser, metavar=metavar, help=help)


def checked_address(text: str) -> str:
    split_address(text)
    return text
