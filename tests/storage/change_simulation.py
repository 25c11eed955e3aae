"""The simulation, with edits, compactions, reverts and erasures that race each other and faults.

Each record is a number, and each file's content is kept here, so every kept version can be read.

python -m tests.storage.change_simulation --seeds 10000
"""

import dataclasses
import itertools
from collections import Counter

from gridbatch.model.errors import ConflictError, DataLossError
from gridbatch.model.tables import FileKind, Role, SaveMode, Target
from gridbatch.storage import messages
from gridbatch.storage.errors import LeaseExpiredError
from gridbatch.storage.namenode import table_views, versions
from tests.storage.simulated_cluster import Write
from tests.storage.simulation import LAYOUTS, Simulation, main

NAMES = ("plain", "other")
KEEP_SECONDS = (None, None, None, 0, 15, 1000)


class NoRoomError(Exception):
    pass


class ChangeSimulation(Simulation):
    MODULE = "tests.storage.change_simulation"

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = itertools.count()
        self.content = {}
        """By file: a segment's records, or a vector's set of dead rows for each of its entries."""
        self.history = {}
        """By table: the records of each version, from 1 on."""
        self.effects = {}
        """By lease: the records that its write adds, and those that it removes."""

    def weights(self):
        more = {self.start_edit: 12, self.start_compaction: 6, self.finish_write: 22}
        return super().weights() | more | {self.revert: 2, self.erase: 2, self.start_write: 5}

    def start_write(self):
        name, mode = self.random.choice(NAMES), self.random.choice(["append"] * 4 + ["replace"])
        keep_seconds = self.random.choice(KEEP_SECONDS)
        target = Target(name, SaveMode(mode), LAYOUTS[name], keep_seconds=keep_seconds)
        num_chunks = target.layout.num_chunks if target.layout else 2
        self.begin(self.open_lease(), target, range(num_chunks), self.add_some)

    def start_edit(self):
        for name in self.some(self.records):
            lease, table = self.pinned_table(name)

            def edit(write, number, table=table):
                return self.add_some(write, number) + self.remove_some(write, number, table)

            self.begin(lease, Target.of(table, SaveMode.EDIT), range(len(table.chunks)), edit)

    def start_compaction(self):
        for name in self.some(self.records):
            lease, table = self.pinned_table(name)
            runs = self.state.plan_compaction(messages.PlanCompaction(name, lease, True), self.now)
            runs = table_views.runs_of(
                self.state, self.state.catalog.table_named(name), runs
            ).chunks

            def merge(write, number, runs=runs):
                records = [each for s in runs[number].segments for each in self.live(s)]
                return self.store(write, number, records) if records else []

            replaces = tuple(tuple(each.id for each in run.segments) for run in runs)
            self.begin(lease, Target.of(table, SaveMode.COMPACT), range(len(runs)), merge, replaces)

    def finish_write(self):
        for write in self.some(self.writes):
            self.writes.remove(write)
            name, mode, (added, removed) = (
                write.target.name,
                write.target.mode,
                self.effects[write.lease],
            )
            if self.try_commit(write):
                history = self.history.setdefault(name, [])
                stays = history[-1] if history and mode is not SaveMode.REPLACE else set()
                assert removed <= stays, "an edit removed what another already had"
                if added or removed or not history or mode is SaveMode.REPLACE:
                    history.append(stays - removed | added)
                self.check_history(name)

    def revert(self):
        for name in self.some(self.records):
            version = self.random.choice(self.kept(name)).version
            request = messages.RevertTables(str(self.random.random()), {name: version})
            self.change(self.state.revert(request, self.clock_us))
            self.history[name].append(self.history[name][version - 1])
            self.seen["revert"] += 1
            self.check_history(name)

    def erase(self):
        for name in self.some(self.records):
            lease, catalog = self.open_lease(), self.state.catalog
            holds = versions.holds(catalog, self.kept(name))
            self.change(self.state.leases.hold(lease, holds))
            tables = table_views.every_file(self.state, catalog.table_named(name), holds)
            erased = {each for each in set().union(*self.history[name]) if each % 3 == 0}
            try:
                writes = [self.copies_without(lease, table, erased) for table in tables]
            except NoRoomError:
                return self.close_lease(lease)
            if self.try_commit(*writes):
                history = self.history[name] = [each - erased for each in self.history[name]]
                history += [history[-1]] if any(any(write.chunks) for write in writes) else []
                self.check_history(name)
                lineage = catalog.table_named(name).lineage
                garbage = catalog.sweep().delete
                for row in set(catalog.segments.values()).difference(garbage):
                    if catalog.tables[row.table].lineage == lineage and not row.dead:
                        assert erased.isdisjoint(self.content[row.id]), "an erased record stays"

    def drop(self):
        super().drop()
        self.history = {name: self.history[name] for name in self.records}

    def heal(self):
        for name in self.records:
            target = dataclasses.replace(
                Target.of(self.table(name), SaveMode.APPEND), keep_seconds=0
            )
            assert self.try_commit(Write(self.open_lease(), target))
        super().heal()

    # What tasks would do.

    def pinned_table(self, name):
        lease = self.open_lease()
        self.change(self.state.pin(name, lease))
        return lease, self.table(name)

    def begin(self, lease, target, chunks, files_for, replaces=()):
        write, self.effects[lease] = Write(lease, target, replaces=replaces), (set(), set())
        try:
            write.chunks = [files_for(write, number) for number in chunks]
            self.writes.append(write)
        except NoRoomError:
            self.close_lease(lease)

    def store(self, write, chunk, content, role=None):
        segment = self.write_segment(write.lease, write.target, chunk, len(content))
        if segment is None:
            raise NoRoomError
        self.content[segment.id] = content
        return [dataclasses.replace(segment, role=role)]

    def store_vector(self, write, chunk, dead, replaces):
        counts = tuple((segment, len(rows)) for segment, rows in dead.items())
        return self.store(write, chunk, [*dead.values()], Role(FileKind.VECTOR, counts, replaces))

    def add_some(self, write, chunk):
        records = list(itertools.islice(self.numbers, self.random.randint(0, 3)))
        self.effects[write.lease][0].update(records)
        return self.store(write, chunk, records) if records else []

    def remove_some(self, write, chunk, table):
        segments = table.chunks[chunk].segments
        removed = {each for s in segments for each in self.live(s) if self.random.random() < 0.2}
        self.effects[write.lease][1].update(removed)
        dead = {
            s.id: self.dead(s) | {row for row, n in enumerate(self.content[s.id]) if n in removed}
            for s in segments
        }
        earlier = tuple({s.vector.id for s in segments if s.vector})
        dead = {segment: rows for segment, rows in dead.items() if rows}
        return self.store_vector(write, chunk, dead, earlier) if removed else []

    def copies_without(self, lease, table, erased):
        write = Write(lease, Target.of(table, SaveMode.ERASE))
        for number, chunk in enumerate(table.chunks):
            staying, files = {}, []
            for file in chunk.segments:
                content = self.content[file.id]
                if not file.role and not erased.isdisjoint(content):
                    staying[file.id] = [row for row, n in enumerate(content) if n not in erased]
                    rest = [content[row] for row in staying[file.id]]
                    files += self.store(write, number, rest, Role(replaces=(file.id,)))
                elif file.role and any(segment in staying for segment, _ in file.role.dead):
                    dead = {
                        s: {new for new, old in enumerate(staying[s]) if old in rows}
                        if s in staying
                        else rows
                        for (s, _), rows in zip(file.role.dead, content, strict=True)
                    }
                    files += self.store_vector(write, number, dead, (file.id,))
            write.chunks.append(files)
        return write

    def try_commit(self, *writes):
        mode = writes[0].target.mode.value
        try:
            self.commit(*writes)
            self.seen[mode] += 1
            return True
        except (ConflictError, DataLossError, LeaseExpiredError):
            self.seen[f"refused {mode}"] += 1
            return False
        finally:
            self.close_lease(writes[0].lease)

    def dead(self, segment):
        if segment.vector:
            return self.content[segment.vector.id][segment.mask.entry]
        return set(range(segment.num_dead))

    def live(self, segment):
        dead = self.dead(segment)
        return [each for row, each in enumerate(self.content[segment.id]) if row not in dead]

    # What must hold.

    def kept(self, name):
        return list(versions.history(self.state.catalog, self.state.catalog.table_named(name)))

    def read(self, table):
        files = {file.id for chunk in table.chunks for file in chunk.files}
        assert all(map(self.holders, files)), "a file of a kept version was deleted"
        return Counter(n for chunk in table.chunks for s in chunk.segments for n in self.live(s))

    def check_history(self, name):
        history, kept = self.history[name], self.kept(name)
        self.records[name] = len(history[-1])
        assert kept[-1].version == len(history)
        for row in kept:
            then = table_views.table_version(
                self.state, versions.as_it_was(self.state.catalog, row)
            )
            assert self.read(then) == Counter(history[row.version - 1])
            assert row.num_records == then.num_records == len(history[row.version - 1])
        since, until = sorted(self.random.choices([row.version for row in kept], k=2))
        sides = table_views.difference(
            self.state, versions.span(self.state.catalog, name, since, until)
        )
        before, after = self.read(sides.before), self.read(sides.after)
        assert after - before == Counter(history[until - 1] - history[since - 1])
        assert before - after == Counter(history[since - 1] - history[until - 1])


if __name__ == "__main__":
    main(ChangeSimulation)
