"""Where replicas go, decided by the real logic for simulated workers."""

from collections import Counter

import pytest

from gridbatch.model.errors import DataLossError, UsageError
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, Layout, SaveMode, Target
from gridbatch.model.units import MIB
from gridbatch.storage.messages import Allot
from gridbatch.storage.namenode.repair import MAX_COPY_BYTES_PER_NODE
from tests.storage.simulated_cluster import DEAD_AFTER_SECONDS, Write, cluster_of
from tests.storage.support import segments_of

SETTLING_SECONDS = 60
PLAIN = Target("plain", SaveMode.APPEND)


def indexed(name, num_chunks=20, replicas=None):
    return Target(name, SaveMode.APPEND, Layout(("id",), (), num_chunks), replicas)


def places(cluster, name):
    return [cluster.holders(segment.id) for segment in segments_of(cluster.table(name))]


def loads(cluster, name):
    return Counter(node for holders in places(cluster, name) for node in holders)


def test_a_cluster_that_grows_from_one_worker_to_five_spreads_evenly():
    cluster = cluster_of([None])
    cluster.save(indexed("left"))
    cluster.save(indexed("right"))
    cluster.save(PLAIN, num_chunks=20, num_bytes=PLAIN_CHUNK_BYTES)
    for _ in range(4):
        cluster.add_node()
        cluster.run(SETTLING_SECONDS)
    assert places(cluster, "left") == places(cluster, "right")
    for name in ("left", "plain"):
        assert set(map(len, places(cluster, name))) == {3}
        assert len(loads(cluster, name)) == 5
        assert set(loads(cluster, name).values()) <= {11, 12, 13}


def test_a_new_worker_gets_its_share_and_little_else_moves():
    cluster = cluster_of([None] * 7)
    cluster.save(indexed("t", 64))
    before, newcomer = places(cluster, "t"), cluster.add_node()
    cluster.run(SETTLING_SECONDS)
    copies = sum(len(new - old) for old, new in zip(before, places(cluster, "t"), strict=True))
    assert len(newcomer.held) == 64 * 3 // 8
    assert copies <= 1.5 * len(newcomer.held)


def test_some_worker_has_the_whole_of_each_chunk_at_every_step_of_a_move():
    cluster = cluster_of([None] * 2, replicas=1)
    cluster.save(indexed("left"), num_bytes=40 * MIB)
    for second in range(SETTLING_SECONDS):
        if second < 3:
            cluster.add_node()
            cluster.save(indexed("right"), num_bytes=40 * MIB)
        cluster.run(1)
        pairs = zip(cluster.table("left").chunks, cluster.table("right").chunks, strict=True)
        for left, right in pairs:
            assert set.intersection(*(set(s.nodes) for s in left.segments + right.segments))
    assert set(loads(cluster, "left").values()) == {4}


def test_a_restart_of_the_name_node_moves_nothing():
    cluster = cluster_of("aabbc")
    cluster.save(indexed("t"))
    cluster.save(PLAIN, num_chunks=20, num_bytes=PLAIN_CHUNK_BYTES)
    cluster.restart_namenode()
    cluster.run(SETTLING_SECONDS)
    before = places(cluster, "t"), places(cluster, "plain")
    cluster.restart_namenode()
    cluster.run(SETTLING_SECONDS)
    assert (places(cluster, "t"), places(cluster, "plain")) == before


def test_replicas_are_on_different_racks_and_outlive_a_whole_one():
    cluster = cluster_of("aaabbc")
    cluster.save(indexed("t"))
    cluster.save(PLAIN, num_chunks=10)

    def racks():
        every = places(cluster, "t") + places(cluster, "plain")
        return {"".join(sorted(cluster.nodes[node].rack for node in each)) for each in every}

    assert racks() == {"abc"}
    for node in cluster.nodes.values():
        if node.rack == "a":
            node.is_up, node.held = False, set()
    cluster.run(SETTLING_SECONDS)
    assert racks() == {"bbc"}


def test_repair_waits_for_a_death_and_then_is_throttled():
    cluster = cluster_of([None] * 4)
    cluster.save(indexed("t", 40), num_bytes=MAX_COPY_BYTES_PER_NODE // 2)
    lost, *others = cluster.nodes.values()
    lost.is_up, lost.held = False, set()
    before = places(cluster, "t")
    cluster.run(DEAD_AFTER_SECONDS - 1)
    assert places(cluster, "t") == before
    for _ in range(SETTLING_SECONDS):
        held = [len(node.held) for node in others]
        cluster.run(1)
        assert all(len(node.held) - count <= 2 for node, count in zip(others, held, strict=True))
    assert set(map(len, places(cluster, "t"))) == {3}


def test_another_worker_stands_in_for_a_full_one():
    cluster = cluster_of([None] * 3)
    cluster.save(indexed("t"))
    lost = next(iter(cluster.nodes.values()))
    lost.is_up, lost.held = False, set()
    cluster.add_node().is_full = True
    cluster.add_node()
    cluster.run(SETTLING_SECONDS)
    assert min(map(len, places(cluster, "t"))) == 3


def test_draining_empties_a_worker_but_never_the_last():
    cluster = cluster_of([None] * 2, replicas=1)
    cluster.save(indexed("t"))
    cluster.save(PLAIN, num_chunks=4)
    (first, second), roster = cluster.nodes.values(), cluster.state.roster
    roster.set_draining(roster.find(first.id), True)
    cluster.run(1)
    cluster.restart_namenode()
    cluster.run(SETTLING_SECONDS)
    assert (len(first.held), len(second.held)) == (0, 24)
    with pytest.raises(UsageError, match="no other could take its data"):
        cluster.state.roster.set_draining(cluster.state.roster.find(second.id), True)


@pytest.mark.parametrize("namenode_restarts", [False, True])
def test_a_drained_worker_that_stops_is_forgotten(namenode_restarts):
    cluster = cluster_of([None] * 2)
    cluster.save(indexed("t"))
    drained, kept = cluster.nodes.values()
    cluster.state.roster.set_draining(cluster.state.roster.find(drained.id), True)
    cluster.run(SETTLING_SECONDS)
    drained.is_up = False
    if namenode_restarts:
        cluster.restart_namenode()
    cluster.run(3)
    assert cluster.state.may_repair
    cluster.run(DEAD_AFTER_SECONDS)
    assert list(cluster.state.catalog.nodes) == [kept.id]


@pytest.mark.parametrize("fate", ["dies", "finds damage"])
def test_promise_5_a_write_with_no_replica_left_is_not_acknowledged(fate):
    cluster = cluster_of([None])
    (node,), write = cluster.nodes.values(), Write(cluster.open_lease(), PLAIN)
    write.chunks.append([cluster.write_segment(write.lease, PLAIN, 0)])
    if fate == "dies":
        node.is_up = False
    else:
        node.find_damage(*node.held)
    cluster.run(DEAD_AFTER_SECONDS + 1)
    with pytest.raises(DataLossError, match="chunk 0 of this write to table 'plain'"):
        cluster.commit(write)
    assert not cluster.state.catalog.listed


def test_a_segment_sent_again_after_a_crash_tore_it_is_readable_at_its_commit():
    cluster = cluster_of([None])
    (node,), write = cluster.nodes.values(), Write(cluster.open_lease(), PLAIN)
    segment = cluster.write_segment(write.lease, PLAIN, 0)
    node.find_damage(segment.id)
    cluster.run(1)
    cluster.state.allot(Allot(write.lease, PLAIN, 0, segment=segment.id), cluster.now)
    node.install(segment.id)
    write.chunks.append([segment])
    cluster.commit(write)
    assert segments_of(cluster.table("plain")) == [segment]


@pytest.mark.parametrize(("num_bytes", "segments_by_chunk"), [(MIB, [4]), (10 * MIB, [1, 1, 2])])
def test_writers_that_overlap_fill_chunks_of_their_own_unless_they_are_small(
    num_bytes, segments_by_chunk
):
    cluster = cluster_of([None] * 3, replicas=1)
    writes = [Write(cluster.open_lease(), PLAIN) for _ in range(3)]
    for write in writes:
        write.chunks.append([cluster.write_segment(write.lease, PLAIN, 0, 1, num_bytes)])
    for write in writes:
        cluster.commit(write)
    cluster.save(PLAIN, num_chunks=1, num_bytes=num_bytes)
    assert [len(chunk.segments) for chunk in cluster.table("plain").chunks] == segments_by_chunk
    assert len(loads(cluster, "plain")) == 3
