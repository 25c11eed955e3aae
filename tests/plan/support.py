"""Plans built with the real builders, and run in this process, one task after another."""

import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa

from gridbatch.client.builders.reconciling import ReconcilingBuilders
from gridbatch.client.builders.reshaping import ReshapingBuilders
from gridbatch.client.builders.windows import WindowBuilders
from gridbatch.client.jobs.opening import scan
from gridbatch.client.jobs.preparing import COUNT, DELIVER
from gridbatch.columns.blocks import decode_block
from gridbatch.execution.task import dump_schema
from gridbatch.model.tables import Chunk, SaveMode, Segment, TableVersion, Target
from gridbatch.model.task import SegmentFile, TaskCounters
from gridbatch.model.units import MIB
from gridbatch.plan.binding import bind
from gridbatch.plan.logical.sources import PinnedTable
from gridbatch.plan.logical.traversal import outline
from gridbatch.plan.rounds import plan_round
from gridbatch.plan.rules import RULES, optimize
from gridbatch.plan.steps import Step, Stored, Verb, all_steps, given, recipe_of
from gridbatch.plan.verbs.saving import Destination, save
from gridbatch.storage.segments.writer import SegmentWriter
from gridbatch.udf.shipping.packing import forget, pack, unpack

CACHE = Verb(save, (Destination(Target("cached", SaveMode.CREATE)),), open_inputs=0)


class Bench:
    """Stands where a connection would."""

    settings = SimpleNamespace(debug=False)
    batch_bytes = None

    def __init__(self, folder, default_chunks=3):
        self.folder, self.default_chunks = Path(folder), default_chunks

    def table(self, name, *chunks):
        """A plain stored table, from a dict of columns for each chunk."""
        batches = [pa.record_batch(chunk) for chunk in chunks]
        files = []
        for batch in batches:
            writer = SegmentWriter(self.new_folder(), batch.schema)
            if len(batch):
                writer.write_group(batch)
            files.append([writer.finish()] if len(batch) else [])
        return self.stored(name, dump_schema(batches[0].schema), None, files)

    def stored(self, name, schema, layout, files):
        chunks = tuple(
            Chunk(tuple(Segment(f.path, f.num_records, f.num_bytes, (), f.statistics) for f in own))
            for own in files
        )
        return Table(self, Stored(TableVersion(name, name, 1, schema, layout, chunks, 1)))

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))


def stored_in_pieces(bench, records, random):
    """An Arrow table as a plain stored one of three chunks, any of which may be empty."""
    cuts = [0, *sorted(random.choices(range(len(records) + 1), k=2)), len(records)]
    pieces = (records[start:stop] for start, stop in pairwise(cuts))
    return bench.table("t", *({n: p[n].combine_chunks() for n in p.schema.names} for p in pieces))


class Table(WindowBuilders, ReconcilingBuilders, ReshapingBuilders):
    def planned(self, *rules, ending=DELIVER):
        """The logical plan after these rules, as text."""
        recipe, _ = self._recipe(ending)
        (end,) = optimize([bind(recipe, sketches=True).nodes[recipe.ends[0]]], rules)
        return outline(end.inputs[0] if end.inputs else end)

    def stages(self, rules=RULES, ending=DELIVER, num_slots=None):
        return plan_round(self._recipe(ending)[0], rules, num_slots).graph_stages(lambda _: b"")

    def rows(self, rules=RULES, num_slots=None):
        _, tasks = self._run(DELIVER, rules, num_slots)
        return [
            row for t in tasks for block in t.parts[0] for row in decode_block(block).to_pylist()
        ]

    def count(self, rules=RULES, num_slots=None):
        return sum(task.counters.records for task in self._run(COUNT, rules, num_slots)[1])

    def records_per_task(self):
        """How many records each task of the last stage counts."""
        return [task.counters.records for task in self._run(COUNT, RULES, None)[1]]

    def cache(self, rules=RULES):
        stage, tasks = self._run(CACHE, rules, None)
        files = [task.saved for task in tasks]
        return self._session.stored("cached", tasks[0].schema, stage.target.layout, files)

    @property
    def version(self):
        return self._node.table

    def _recipe(self, ending):
        end = Step(ending, (self._node,))
        leaves = [step for step in all_steps([end]) if isinstance(step, Stored)]
        chunks = self._session.default_chunks
        opened = {
            leaf: Step(given(scan(PinnedTable(leaf.table, position, chunks))))
            for position, leaf in enumerate(leaves)
        }
        return recipe_of([end], opened)[0], [leaf.table for leaf in leaves]

    def _run(self, ending, rules, num_slots):
        recipe, tables = self._recipe(ending)
        plan = plan_round(recipe, rules, num_slots)
        stages = list(plan.graph_stages(lambda program: pack(program, by_reference=True)))
        done, folder = [], self._session.new_folder()
        try:
            for stage in stages:
                room = (tables, done, folder, self._session.batch_bytes)
                done.append([_Task(stage, n, *room) for n in range(stage.num_tasks)])
                stage_state = {}
                for task in done[-1]:
                    task.stage_state = stage_state
                    unpack(stage.program).run(task)
                    stages += task.counters.later_stages
        finally:
            for stage in stages:
                forget(stage.program)
        return stages[-1], done[-1]


class _Task:
    memory_bytes = 64 * MIB
    has_remote_readers = False

    def __init__(self, stage, index, tables, earlier, folder, batch_bytes):
        self.batch_bytes = batch_bytes
        self._stage, self._tables, self._earlier = stage, tables, earlier
        self.task_index, self.program = index, stage.program
        self.scratch_dir = Path(tempfile.mkdtemp(dir=folder)) if stage.target else folder
        self.job_state, self.counters, self.parts = {}, TaskCounters(), defaultdict(list)

    def table_schema(self, table_input):
        return self._tables[self._stage.table_inputs[table_input].table].schema

    def segments(self, table_input):
        source = self._stage.table_inputs[table_input]
        chunk = source.chunk_for(self.task_index)
        found = () if chunk is None else self._tables[source.table].chunks[chunk].segments
        return [SegmentFile(s.id, s.num_records, s.num_bytes, s.statistics) for s in found]

    def blocks(self, stage_input):
        source = self._stage.stage_inputs[stage_input]
        tasks = self._earlier[source.stage]
        if source.producers is not None:
            tasks = [tasks[producer] for producer in source.producers[self.task_index]]
        return [task.parts[source.part_for(self.task_index)] for task in tasks]

    def write_block(self, part, block):
        self.parts[part].append(bytes(block))

    def save_segments(self, schema, files):
        self.schema, self.saved = schema, files
