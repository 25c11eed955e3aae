"""Which moments of each table are held, and so which of its old segments must stay."""

import bisect
from collections import defaultdict

from gridbatch.storage.namenode.rows import SegmentRow


class Holds:
    """An old segment is in the care of one hold, and is looked at again only when that ends.

    So the work of a sweep follows what has changed, however long the history is.
    """

    def __init__(self) -> None:
        self.loose_segments: set[str] = set()
        """Those that may be garbage, as may `loose_tables`."""
        self.loose_tables: set[str] = set()
        self._marks: dict[str, list[int]] = {}
        """By table, ascending, with a repeat for each further holder."""
        self._wards: defaultdict[tuple[str, int], set[str]] = defaultdict(set)

    def add(self, table: str, mark: int) -> None:
        bisect.insort(self._marks.setdefault(table, []), mark)

    def remove(self, table: str, mark: int) -> None:
        marks = self._marks[table]
        at = bisect.bisect_left(marks, mark)
        del marks[at]
        if marks[at : at + 1] != [mark]:
            self.loose_segments |= self._wards.pop((table, mark), set())
        if not marks:
            del self._marks[table]
            self.loose_tables.add(table)

    def holds_table(self, table: str) -> bool:
        return table in self._marks

    def adopt(self, segment: SegmentRow) -> bool:
        """Give a loose segment to the latest hold that needs it, if any does."""
        marks = self._marks.get(segment.table, [])
        for born, retired in [(segment.born, segment.retired), *reversed(segment.earlier)]:
            end = len(marks) if retired is None else bisect.bisect_left(marks, retired)
            if end and marks[end - 1] >= born:
                self._wards[segment.table, marks[end - 1]].add(segment.id)
                self.loose_segments.remove(segment.id)
                return True
        return False
