"""Exceptions and values from the user's code, as text of bounded length."""

import itertools
import re
import reprlib
import traceback
from pathlib import Path

_OWN_CODE = (str(Path(__file__).parent.parent) + "/", "<frozen importlib")
_MOST_CHARACTERS = 20_000
_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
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


def describe_dumped_stack(dump: bytes) -> str:
    """The main thread of what `faulthandler` wrote, as a traceback of the user's frames if any."""
    main_thread = dump.decode("unicode_escape", "replace").rstrip().rpartition("\n\n")[2]
    frames = [
        traceback.FrameSummary(path, int(line), name)
        for path, line, name in reversed(_DUMPED_FRAME.findall(main_thread))
    ]
    # Before gridbatch's first frame come only those that started the process.
    called = itertools.dropwhile(lambda frame: not frame.filename.startswith(_OWN_CODE), frames)
    shown = [frame for frame in called if not frame.filename.startswith(_OWN_CODE)] or frames
    lines = "".join(traceback.format_list(shown)).rstrip()
    return lines and f"Stack (most recent call last):\n{shorten(lines, _MOST_CHARACTERS)}"
