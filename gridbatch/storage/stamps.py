"""Points in a catalog's history, and the segment ids that carry one.

A stamp is "<run>-<sequence>": the random id of one run of the name node, and a number that every
change to the catalog raises. A segment's id starts with the stamp of the lease that it was written
under, so a catalog can tell its own leftovers from the files of a later catalog.
"""

import re

from gridbatch.model.errors import ProtocolError

RUN_DIGITS = 8
_SEGMENT_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{1,16}-[0-9a-f]{9,24}")


def make_stamp(run: str, sequence: int) -> str:
    return f"{run}-{sequence:x}"


def split_stamp(stamp: str) -> tuple[str, int]:
    run, sequence = stamp.split("-")
    return run, int(sequence, 16)


def make_segment_id(lease_stamp: str, run: str, serial: int) -> str:
    return f"{lease_stamp}-{run}{serial:x}"


def stamp_of(segment: str) -> str:
    return segment.rpartition("-")[0]


def is_segment_id(text: str) -> bool:
    return _SEGMENT_ID.fullmatch(text) is not None


def check_segment_id(text: str) -> None:
    if not is_segment_id(text):
        raise ProtocolError(f"{text!r} is not a segment's id.")
