"""Random changes to a table, with every kept version and `changes` checked against a model."""

import random

import pyarrow as pa
import pytest

from gridbatch import Replace, Upsert, field
from tests.changes.model import Model
from tests.client.support import bag, rows

KEYS = range(14)
LAYOUTS = {
    "plain": lambda table: table,
    "indexed by the key": lambda table: table.distribute("id", chunks=3),
    "ordered within the key": lambda table: table.distribute("id", order_by="seq", chunks=2),
    "indexed by another field": lambda table: table.distribute("part", chunks=3),
}


class Session:
    """Makes each change to the table `t` and to the model."""

    def __init__(self, grid, layout, seed):
        self.grid, self.random, self.is_plain = grid, random.Random(seed), layout == "plain"
        self.steps = []
        names = ["id", "seq", "part", "a"]
        first = self.batch(names, self.random.sample(KEYS, 9))
        self.model = Model(names, first)
        LAYOUTS[layout](self.table(first, names)).save("t", keep="1d")

    @property
    def names(self):
        return list(self.model.now.fields)

    @property
    def loose_names(self):
        return self.names[3:]

    def batch(self, names, keys):
        most = {"seq": 30, "part": 3}
        return [
            {n: self.random.randint(0, most.get(n, 5)) for n in names} | {"id": k} for k in keys
        ]

    def table(self, records, names):
        schema = pa.schema(dict.fromkeys(names, pa.int32()))
        return self.grid.from_arrow(pa.Table.from_pylist(records, schema))

    def new_keys(self):
        unused = sorted(set(KEYS) - {row["id"] for row in self.model.now.rows()})
        return self.random.sample(unused, min(len(unused), 3))

    def new_name(self):
        return self.random.choice(sorted(set("abcdefgh") - set(self.names)))

    def upsert(self):
        rng, model = self.random, self.model
        names = [name for name in self.names if name in ("id", "seq") or rng.random() < 0.8]
        added = [self.new_name()] if rng.random() < 0.15 and len(self.names) < 7 else []
        latest_by, commit_id = rng.choice([None, "seq", "seq"]), rng.choice([None, "x", "y", "z"])
        batch = self.batch([*names, *added, "op"], rng.choices(KEYS, k=rng.randint(0, 8)))
        mode = Upsert("id", latest_by=latest_by, delete_when=field("op") < 2)
        records = self.table(batch, [*names, *added, "op"])
        records.save("t", mode=mode, new_fields=True, commit_id=commit_id)
        if commit_id not in model.now.commit_ids:
            for name in added:
                model.add_field(name)
            is_changed = model.upsert(batch, "id", latest_by, lambda row: row["op"] < 2)
            model.commit(is_changed or added, commit_id)

    def append(self):
        batch = self.batch(self.names, self.new_keys())
        self.table(batch, self.names).save("t", mode="append")
        self.model.append(batch)
        self.model.commit(batch)

    def replace_some(self):
        part = self.random.randint(0, 3)
        batch = [row | {"part": part} for row in self.batch(self.names, self.new_keys())]
        self.table(batch, self.names).save("t", mode=Replace(field("part") == part))
        removed = self.model.remove(lambda row: row["part"] == part)
        self.model.append(batch)
        self.model.commit(batch or removed)

    def delete(self):
        keys = self.random.sample(KEYS, 3)
        removed = self.model.remove(lambda row: row["id"] in keys)
        assert self.grid.delete("t", **self.choosing(keys)) == len(removed)
        self.model.commit(removed)

    def erase(self):
        keys = self.random.sample(KEYS, 2)
        num_lost, is_changed = self.model.erase("id", keys)
        assert self.grid.erase("t", **self.choosing(keys)) == num_lost
        self.model.commit(is_changed)

    def choosing(self, keys):
        if self.random.random() < 0.5:
            return {"where": field("id").isin(keys)}
        return {"keys": self.table([{"id": key} for key in keys], ["id"])}

    def update(self):
        name, least = self.random.choice(self.names[1:]), self.random.choice(KEYS)
        count = self.model.update(lambda r: r["id"] >= least, lambda r: {name: r["id"] + r["seq"]})
        values = {name: field("id") + field("seq")}
        assert self.grid.update("t", values, where=field("id") >= least) == count
        self.model.commit(count)

    def alter(self):
        new, old = self.new_name(), self.random.choice(self.loose_names or [None])
        kind = self.random.choice(["add", "drop", "rename", "widen"]) if old else "add"
        if kind == "widen":
            if self.grid.table("t").schema().field(old).type == pa.int64():
                return
            self.grid.alter("t", types={old: "int64"})
        elif kind == "add" and len(self.names) < 7:
            self.grid.alter("t", add={new: "int32"})
            self.model.add_field(new)
        elif kind == "rename":
            self.grid.alter("t", rename={old: new})
            self.model.rename_field(old, new)
        else:
            self.grid.alter("t", drop=old)
            self.model.drop_field(old)
        self.model.commit(True)

    def revert(self):
        version = self.random.choice(list(self.model.versions))
        self.grid.revert({"t": version})
        self.model.revert(version)
        self.model.commit(True)

    def compact(self):
        self.grid.compact("t")

    def play(self, num_steps):
        steps = [self.upsert] * 5 + [self.alter, self.compact] * 2
        steps += [self.append, self.replace_some, self.delete, self.erase, self.update, self.revert]
        for step in self.random.choices(steps, k=num_steps):
            self.steps.append(step.__name__)
            step()
            self.check_version(None)
        history = self.grid.history("t")
        counts = {number: len(state.records) for number, state in self.model.versions.items()}
        assert {each.version: each.num_records for each in history} == counts
        for version in counts:
            self.check_version(version)
            self.check_changes(max(1, version - 1), version)
            self.check_changes(*sorted(self.random.choices(list(counts), k=2)))

    def check_version(self, version):
        expected = (self.model.versions[version] if version else self.model.now).rows()
        found = rows(self.grid.table("t", version=version))
        assert found == expected if self.is_plain else bag(found) == bag(expected), self.steps

    def check_changes(self, since, until):
        found = rows(self.grid.changes("t", since, until))
        assert bag(found) == bag(self.model.changes(since, until)), (since, until, self.steps)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_changes_agree_with_the_model(grid, layout):
    Session(grid, layout, layout).play(8)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_longer_histories_agree_with_the_model(grid, layout):
    Session(grid, layout, f"long and {layout}").play(40)
