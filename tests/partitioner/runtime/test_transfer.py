"""The codec, and its packets as docs/transfers.md describes them."""

import itertools
import math
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

from partitioner.runtime.transfer import (
    compressed,
    for_wire,
    in_float16,
    in_int8,
    joined,
    received,
)

RANDOM = np.random.default_rng(0)
HIDDEN = RANDOM.normal(size=(3, 5, 70)).astype("float32")
MAPS = np.maximum(RANDOM.normal(-1, 1, (2, 24, 14, 14)), 0).astype("float32")
ODD = HIDDEN.copy()
ODD[0, 0, :3], ODD[2, 4, 69], ODD[2, 0, 1] = (np.nan, -np.inf, 1e9), -3.4e38, -10_000


def through(array, *axes):
    return received(in_int8(array, *axes), "float32")


def read_as_documented(packet):
    """Value by value, with nothing of the codec's."""
    content = bytes(packet)
    magic, version, kind, rank, first, end, block, exact = struct.unpack_from("<2s6BI", content)
    assert (magic, version) == (b"SC", 1)
    shape, body = struct.unpack_from(f"<{rank}I", content, 12), content[12 + 4 * rank :]
    body, count = zlib.decompress(body) if kind & 128 else body, math.prod(shape)
    if form := {0: "<f", 1: "<e"}.get(kind & 127):
        values = [struct.unpack(form, body[n::count])[0] for n in range(count)]
        return np.array(values, "float32").reshape(shape)
    sizes = [math.prod(part) for part in (shape[:first], shape[first:end], shape[end:])]
    _, run, after = sizes
    blocks, values = math.ceil(run / (block + 1)), []
    scales = count // run * blocks
    for i, j, k in itertools.product(*map(range, sizes)):
        at = (i * after + k) * blocks + j // (block + 1)
        (step,) = struct.unpack("<f", bytes([0, 0, body[at], body[scales + at] & 127]))
        place = 2 * scales + (i * after + k) * run + j
        values.append(step * struct.unpack_from("bB"[body[scales + at] >> 7], body, place)[0])
    rest = struct.unpack(f"<{exact}I{exact}f", body[2 * scales + count :])
    for place, value in zip(rest[:exact], rest[exact:], strict=True):
        values[place] = value
    return np.array(values, "float32").reshape(shape)


@pytest.mark.parametrize(
    "sent",
    [
        in_int8(ODD, 2, 3, 32),
        in_int8(MAPS, 1, 3, 256),
        compressed(in_int8(MAPS, 2, 4, 256), 1),
        compressed(in_float16(MAPS), 1),
        compressed(MAPS, 1),
    ],
)
def test_a_packet_is_as_documented(sent):
    np.testing.assert_array_equal(read_as_documented(sent), received(sent, "float32"), strict=True)


@pytest.mark.parametrize("size", [1e-30, 1, 1000])
def test_int8_is_within_half_a_step_of_each_block(size):
    values = (HIDDEN[..., :64] * size).astype("float32")
    values[..., 7] = 1.5 * size  # an outlier, which only its own block pays for
    values[..., :32] /= 100
    error = np.abs(through(values, 2, 3, 32) - values).reshape(-1, 32).max(axis=1)
    assert (error <= np.abs(values).reshape(-1, 32).max(axis=1) / 254 * 1.008).all()


def test_a_map_without_signs_has_twice_the_steps_and_keeps_its_zeros():
    arrived = through(MAPS, 2, 4, 256)
    assert (np.abs(arrived - MAPS) <= MAPS.max(axis=(2, 3), keepdims=True) / 510 * 1.008).all()
    assert not arrived[MAPS == 0].any()


@pytest.mark.parametrize("code", [in_float16, lambda array: in_int8(array, 2, 3, 32)])
def test_values_out_of_range_travel_exactly_and_change_no_other_position(code):
    whole, odd = received(code(ODD), "float32"), ~(np.abs(ODD) < 8192)
    np.testing.assert_array_equal(whole[odd], ODD[odd])
    for row, token in np.ndindex(ODD.shape[:2]):
        alone = received(code(ODD[row : row + 1, token : token + 1]), "float32")
        np.testing.assert_array_equal(alone[0, 0], whole[row, token])


@pytest.mark.parametrize("array", [np.zeros((0, 1, 70)), np.ones(3), np.full((1, 1, 70), -1e30)])
def test_what_a_packet_would_not_shrink_travels_as_it_is(array):
    array = array.astype("float32")
    np.testing.assert_array_equal(in_int8(array, 2, 3, 32), array, strict=True)


def test_joined_rows_stay_a_packet_with_the_same_values():
    parts, order = [in_int8(rows, 2, 3, 32) for rows in (ODD[:1], ODD[1:])], [2, 0, 1]
    expected = through(ODD, 2, 3, 32)[order]
    packet = joined([parts[0], compressed(parts[1], 1)], order)
    assert packet.nbytes < ODD.nbytes / 3
    np.testing.assert_array_equal(received(packet, "float32"), expected)
    np.testing.assert_array_equal(
        joined([received(parts[0], "float32"), parts[1]], order), expected
    )


def test_compression_is_lossless_and_only_where_it_gains():
    manifest = {"stages": [{"int8": {"maps": {}, "noise": {}}, "exact": {"mask": ""}}]}
    noise = RANDOM.uniform(-1, 1, (300, 1, 256)).astype("float32")
    values = {"maps": in_int8(MAPS, 2, 4, 256), "noise": in_int8(noise, 2, 3, 256)}
    values |= {"mask": np.zeros((1, 512), "float32"), "unplanned": MAPS}
    sent = for_wire(manifest, values)
    assert [key for key in values if sent[key] is not values[key]] == ["maps", "mask"]
    assert sent["maps"].nbytes < MAPS.nbytes / 10
    for key, value in for_wire(manifest, sent).items():
        np.testing.assert_array_equal(received(value, "float32"), received(values[key], "float32"))
    fast = for_wire({**manifest, "link_mbps": [940]}, values)
    assert all(fast[key] is values[key] for key in values)


@pytest.mark.parametrize("deflates", [False, True])
def test_a_damaged_packet_is_refused_or_gives_a_tensor(deflates):
    packet = in_int8(np.where(np.arange(70) < 9, ODD[:1, :2], 0), 2, 3, 32)
    packet = compressed(packet, 1) if deflates else packet
    assert packet[3] >> 7 == deflates
    for wrong in (*(packet[:size] for size in range(len(packet))), np.append(packet, packet[:1])):
        with pytest.raises(ValueError, match="not a packet"):
            received(wrong, "float32")
    refused = 0
    for place, byte in itertools.product(range(len(packet)), (0, 1, 127, 255)):
        damaged = packet.copy()
        damaged[place] = byte
        try:
            assert received(damaged, "float32").shape == (1, 2, 70)
        except ValueError:
            refused += 1
    assert refused > 40


@pytest.mark.parametrize("count", [8, 2**24])
def test_a_packet_never_inflates_past_its_shape_or_the_limit(count):
    head = struct.pack("<2s6BII", b"SC", 1, 128, 1, 0, 0, 0, 0, count)
    packet = np.frombuffer(head + zlib.compress(bytes(2**26), 1), "uint8")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="not a packet"):
            received(packet, "float32")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
