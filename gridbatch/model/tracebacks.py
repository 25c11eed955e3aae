"""Exceptions and values from the user's code, as text of bounded length."""

import reprlib
import traceback
from pathlib import Path

_OWN_CODE = (str(Path(__file__).parent.parent) + "/", "<frozen importlib")
_MOST_CHARACTERS = 20_000
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = _BRIEF.maxlong = 200
_BRIEF.maxdict = _BRIEF.maxlist = _BRIEF.maxtuple = 10
_BRIEF.maxlevel = 3


def brief(value: object) -> str:
    return shorten(_BRIEF.repr(value), 500)


def shorten(text: str, most_characters: int) -> str:
    if len(text) <= most_characters:
        return text
    half = most_characters // 2
    return f"{text[:half]} ... {text[-half:]}"


def describe_exception(error: BaseException) -> str:
    """Its type and message, then its traceback without gridbatch's frames."""
    if isinstance(error.__cause__, StopIteration) and type(error) is RuntimeError:
        error = error.__cause__  # Python swaps the one for the other as it leaves a generator.
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OWN_CODE)]
        link = link.__cause__ or link.__context__
    summary = shorten(
        f"{type(error).__name__}: {report}".removesuffix(": "), _MOST_CHARACTERS // 10
    )
    if not report.stack and not isinstance(error, SyntaxError):
        return summary
    return f"{summary}\n{shorten(''.join(report.format()).rstrip(), _MOST_CHARACTERS)}"
