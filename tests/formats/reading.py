"""Reads a source as the planner does, and checks that cutting it up differently changes nothing."""

import pickle
from pathlib import Path

import pyarrow as pa

from gridbatch.columns.blocks import decode_block, encode_block
from gridbatch.formats.export.exporting import open_export
from gridbatch.formats.opening import open_source
from gridbatch.formats.source import REJECTS_SCHEMA

WHOLE = (1 << 30, 1 << 22)
CUTS = (WHOLE, (40, 16), (1 << 30, 1))


def drain(source, split_bytes=WHOLE[0], batch_bytes=WHOLE[1], fields=None):
    """Return the records and the rejects."""
    source, splits = pickle.loads(pickle.dumps((source, source.splits(split_bytes))))
    raw, evidence, rejects = [], [], []
    for split in splits:
        reader = source.read(split, fields, batch_bytes)
        raw += [decode_block(encode_block(batch, compress=False)) for batch in reader]
        evidence.append(reader.evidence())
        rejects += reader.rejects()
    schema = source.settle(evidence)
    if source.schema is not None and fields is None:
        assert schema == source.schema
        assert all(batch.schema == schema for batch in raw)
    table = pa.Table.from_batches([source.convert(batch, schema) for batch in raw], schema)
    table.validate(full=True)
    return table, pa.Table.from_batches(rejects, REJECTS_SCHEMA).to_pylist()


def read_with_rejects(paths, *, fields=None, cuts=CUTS, keep_rejects=True, **options):
    source = open_source(paths, scratch_dir=Path("unused"), keep_rejects=keep_rejects, **options)
    (table, rejects), *others = (drain(source, *cut, fields) for cut in cuts)
    for other, other_rejects in others:
        assert other.schema == table.schema
        assert repr(other.to_pylist()) == repr(table.to_pylist())
        assert other_rejects == rejects
    return table, rejects


def read(paths, **options):
    return read_with_rejects(paths, keep_rejects=False, **options)[0]


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write(path, *chunks, **options):
    export = open_export(path, chunks[0].schema, **options)
    for chunk in chunks:
        export.start_chunk()
        for batch in chunk.to_batches():
            export.write(batch)
    export.commit()
    return path
