"""A pipe can be read only once, so the first job to need it makes a copy for all the others."""

import threading
import weakref

from gridbatch.client.session import Session
from gridbatch.connectors.external import ExternalInput
from gridbatch.formats.opening import listed_paths
from gridbatch.formats.paths.files import InputFile, find_files, is_pipe
from gridbatch.formats.paths.locations import STANDARD_STREAM
from gridbatch.plan.steps import Files

_copies: weakref.WeakKeyDictionary[Session | Files, dict[str, InputFile]]
_copies = weakref.WeakKeyDictionary()
_copying = threading.Lock()


def paths_with_pipes_copied(session: Session, node: Files) -> ExternalInput | list[str | InputFile]:
    if isinstance(node.paths, ExternalInput):
        return node.paths
    return [
        _copy(session, node, path) if isinstance(path, str) and is_pipe(path) else path
        for path in listed_paths(node.paths)
    ]


def _copy(session: Session, node: Files, path: str) -> InputFile:
    # A named pipe may have new contents for the next `read`, but standard input never has.
    owner = session if path == STANDARD_STREAM else node
    with _copying:
        copies = _copies.setdefault(owner, {})
        if path not in copies:
            (copies[path],) = find_files(path, session.scratch_dir, None)
        return copies[path]
