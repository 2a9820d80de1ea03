import json

import ml_dtypes
import numpy as np
import pytest

from partitioner.runtime.serving import protocol


def read(**entry):
    body = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], **entry}]})
    return protocol.decode(body.encode(), None, "inputs")[1]["x"]


@pytest.mark.parametrize("binary", [(), ("x",)])
@pytest.mark.parametrize(
    "array",
    [
        np.array(3, "int64"),
        np.zeros((0, 3), "float32"),
        np.arange(6, dtype="float16").reshape(2, 3).T,
        np.array([2**64 - 1], "uint64"),
        np.array([[True, False]]),
        np.array(["", "naïve\0", "日本"], object),
        np.array([1.5, -2], ml_dtypes.bfloat16),
    ],
    ids=lambda array: array.dtype.name,
)
def test_a_tensor_arrives_as_it_left(array, binary):
    body, headers = protocol.encode({}, "inputs", {"x": array}, binary)
    found = protocol.decode(body, headers.get(protocol.HEADER_LENGTH), "inputs")[1]["x"]
    assert found.shape == array.shape
    assert found.tolist() == array.tolist()


def test_what_json_cannot_hold_must_be_asked_for_as_binary():
    with pytest.raises(ValueError, match="as binary"):
        protocol.encode({}, "outputs", {"y": np.array([np.inf])}, ())


def test_json_that_would_stall_the_server_must_be_binary():
    large = {"y": np.zeros(4_000_001, "int8")}
    with pytest.raises(ValueError, match="4,000,001 values"):
        protocol.encode({}, "outputs", large, ())
    assert len(protocol.encode({}, "outputs", large, large)[0]) > 4_000_001
    with pytest.raises(ValueError, match="JSON may have 64 MB"):
        protocol.decode(bytes(65 * 10**6), None, "inputs")


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"data": [1]}, "do not make the shape"),
        ({"data": [[1], [1, 2]]}, "unequal length"),
        ({"data": ["1", "2"]}, "not FP32"),
        ({"data": [1, None]}, "not FP32"),
        ({"data": [1, 1e300]}, "cannot hold"),
        ({"data": [1, 1.5], "datatype": "INT32"}, "cannot hold"),
        ({"data": [1, 300], "datatype": "UINT8"}, "out of bounds"),
        ({"data": [1, 2], "datatype": "float32"}, "`datatype` must be"),
        ({"data": [1, 2], "datatype": []}, "cannot be read"),
        ({"data": [1, 2], "shape": [-1]}, "list of sizes"),
        ({"data": [1, 2], "shape": [10**12, 10**12]}, "do not make the shape"),
        ({"parameters": {"binary_data_size": 8}}, "body ends before"),
        ({}, "needs a list"),
    ],
)
def test_a_bad_tensor_is_refused_with_the_cause(entry, said):
    with pytest.raises(ValueError, match=said):
        read(**entry)


def test_damaged_messages_only_ever_raise_a_value_error():
    tensors = {"x": np.ones((2, 2), "float32"), "t": np.array(["ab", "c"], object)}
    body, headers = protocol.encode({"id": "1"}, "inputs", tensors, tensors)
    random, refused = np.random.default_rng(0), 0
    for _ in range(3000):
        damaged = bytearray(body)
        damaged[random.integers(len(body))] = random.choice(list(b'019-"[]{},:e\xff'))
        try:
            protocol.decode(bytes(damaged), headers[protocol.HEADER_LENGTH], "inputs")
        except ValueError:
            refused += 1
    assert 1000 < refused < 3000
