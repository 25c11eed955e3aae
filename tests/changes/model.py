"""A table that changes, in plain Python. Records are dicts by field id, as names come and go."""

import copy
import itertools
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class State:
    fields: dict[str, int]
    records: list[dict[int, object]] = field(default_factory=list)
    markers: dict[tuple, object] = field(default_factory=dict)
    commit_ids: set[str] = field(default_factory=set)

    def named(self, record):
        return {name: record.get(number) for name, number in self.fields.items()}

    def rows(self):
        return list(map(self.named, self.records))

    def numbered(self, row):
        return {self.fields[name]: value for name, value in row.items() if name in self.fields}


class Model:
    """`versions` has every version from 1 on, and `now` is what the next one will be."""

    def __init__(self, names, rows):
        self._ids = itertools.count()
        self.now = State({name: next(self._ids) for name in names})
        self.now.records = list(map(self.now.numbered, rows))
        self.versions = {}
        self.commit(True)

    def commit(self, is_changed, commit_id=None):
        self.now.commit_ids |= {commit_id} - {None}
        if is_changed:
            self.versions[len(self.versions) + 1] = copy.deepcopy(self.now)

    def remove(self, matches):
        state = self.now
        removed = [record for record in state.records if matches(state.named(record))]
        state.records = [record for record in state.records if not matches(state.named(record))]
        return removed

    def append(self, rows):
        self.now.records += map(self.now.numbered, rows)

    def update(self, matches, compute):
        state, old = self.now, self.remove(matches)
        state.records += [each | state.numbered(compute(state.named(each))) for each in old]
        return len(old)

    def upsert(self, rows, key, latest_by, deletes):
        """Return whether anything changed."""
        state, winners, is_changed = self.now, {}, False
        for row in rows:
            rival = winners.get(row[key])
            if rival is None or latest_by is None or row[latest_by] >= rival[latest_by]:
                winners.pop(row[key], None)
                winners[row[key]] = row
        for value, row in winners.items():
            stored = [each for each in state.rows() if each[key] == value]
            marker = (state.fields[key], value)
            if latest_by:
                rivals = [state.markers.get(marker), *(each[latest_by] for each in stored)]
                if any(each is not None and each > row[latest_by] for each in rivals):
                    continue
            replaced = self.remove(lambda each, value=value: each[key] == value)
            if not deletes(row):
                state.records.append((replaced[-1] if replaced else {}) | state.numbered(row))
            elif latest_by:
                state.markers[marker] = row[latest_by]
            is_changed |= bool(replaced or latest_by or not deletes(row))
        return is_changed

    def add_field(self, name):
        self.now.fields[name] = next(self._ids)

    def rename_field(self, old, new):
        self.now.fields = {new if n == old else n: each for n, each in self.now.fields.items()}

    def drop_field(self, name):
        number = self.now.fields.pop(name)
        for record in self.now.records:
            record.pop(number, None)

    def revert(self, version):
        self.now = copy.deepcopy(self.versions[version])

    def erase(self, key, values):
        """Return how many the latest version lost, and whether any version lost one."""
        number, states = self.now.fields[key], [self.now, *self.versions.values()]
        lost = [sum(each.get(number) in values for each in state.records) for state in states]
        for state in states:
            state.records = [each for each in state.records if each.get(number) not in values]
        return lost[0], any(lost)

    def changes(self, since, until):
        last = self.versions[until]
        before, after = (
            Counter(tuple(last.named(record).items()) for record in self.versions[each].records)
            for each in (since, until)
        )
        return [
            {**dict(record), "_change": change}
            for change, records in (("removed", before - after), ("added", after - before))
            for record in records.elements()
        ]
