import contextlib
import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridbatch.model.errors import Failure, GridBatchError, ProtocolError
from gridbatch.net.frames import MAX_FRAME_BYTES, Frame, FrameParser, frame_start
from gridbatch.net.messages import EndOfExchange, decode_header, encode_header

seeded = settings(derandomize=True, deadline=None, database=None)
frames = st.lists(
    st.just(Frame(b"")) | st.builds(Frame, st.binary(min_size=1, max_size=20), st.binary()),
    max_size=6,
)
steps = st.integers(1, 40)


def wire(sent):
    return b"".join(frame_start(frame.header, len(frame.payload)) + frame.payload for frame in sent)


def parse(parser, data, step):
    for offset in range(0, len(data), step):
        parser.feed(data[offset : offset + step])
        yield from iter(parser.next_frame, None)


@seeded
@given(frames, steps)
def test_frames_survive_any_split(sent, step):
    parser = FrameParser()
    assert list(parse(parser, wire(sent), step)) == sent
    assert parser.buffered_bytes == 0


@seeded
@given(frames, steps, st.integers(0, 200))
def test_truncated_input_gives_exactly_the_whole_frames(sent, step, length):
    whole = [frame for count, frame in enumerate(sent, 1) if len(wire(sent[:count])) <= length]
    assert list(parse(FrameParser(), wire(sent)[:length], step)) == whole


@seeded
@given(st.lists(st.binary(max_size=9) | st.sampled_from([b"\0\0\0\0", b"\0\0\0\5"])), steps)
def test_random_bytes_give_frames_or_a_protocol_error_in_bounded_memory(parts, step):
    data, parser, found = b"".join(parts), FrameParser(max_frame_bytes=32), []
    with contextlib.suppress(ProtocolError):
        found.extend(parse(parser, data, step))
    assert data.startswith(wire(found))
    assert parser.buffered_bytes <= 32 + step


@seeded
@given(st.binary(max_size=30))
def test_a_random_header_decodes_or_is_a_protocol_error(data):
    with contextlib.suppress(ProtocolError):
        assert decode_header(b"\x93\xa1A" + data).name == "A"


@seeded
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4), steps)
def test_a_damaged_message_is_read_or_is_one_of_our_errors(changes, step):
    header = encode_header(EndOfExchange(Failure.of(ProtocolError("refused"))))
    data = bytearray(wire([Frame(header, b"payload")] * 2))
    for position, byte in changes:
        data[position % len(data)] = byte
    parser = FrameParser()
    with contextlib.suppress(GridBatchError):
        for frame in parse(parser, bytes(data), step):
            decode_header(frame.header).raise_failure()
    assert parser.buffered_bytes <= len(data)


def test_a_claimed_length_allocates_nothing():
    parser = FrameParser()
    tracemalloc.start()
    parser.feed(frame_start(b"h", MAX_FRAME_BYTES - 1))
    assert parser.next_frame() is None
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1_000_000


def test_an_oversized_frame_is_refused_by_its_prefix_and_by_its_sender():
    with pytest.raises(ProtocolError, match="above the limit"):
        list(parse(FrameParser(), struct.pack(">II", 1, MAX_FRAME_BYTES), 8))
    with pytest.raises(ProtocolError, match="above the limit"):
        frame_start(b"h", MAX_FRAME_BYTES)


def test_nesting_stops_at_1024_levels():
    def nested(levels):
        return b"\x93\xa1A" + b"\x91" * (levels - 1) + b"\x00\x00"

    assert decode_header(nested(1024)).name == "A"
    with pytest.raises(ProtocolError):
        decode_header(nested(1025))
