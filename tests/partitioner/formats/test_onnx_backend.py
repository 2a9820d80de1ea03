"""ONNX's own node tests, in two stages. Those of several nodes spell out an operator's function."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import partitioner
from partitioner import Plan
from tests.support.onnx_models import runtime_outputs


def first_case_of_each_operator():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if len(case.model.graph.node) > 1]
    return {case.name.split("_")[1]: case for case in reversed(cases)}.values()


@pytest.mark.wide
def test_the_stages_give_what_the_runtime_gives_for_the_whole_file(tmp_path):
    path, compared = tmp_path / "model.onnx", 0
    for case in first_case_of_each_operator():
        inputs = dict(
            zip((i.name for i in case.model.graph.input), case.data_sets[0][0], strict=True)
        )
        ends = (*case.model.graph.input, *case.model.graph.output)
        if not all(end.type.HasField("tensor_type") for end in ends):
            continue
        onnx.save_model(case.model, path)
        try:
            expected = runtime_outputs(path, **{k: np.asarray(v) for k, v in inputs.items()})
        except Exception:
            continue  # the runtime lacks the operator set, or NumPy the type
        model = partitioner.load(path, inputs=inputs)
        if len(model.graph.operations) < 2 or "bernoulli" in case.name:
            continue
        partitioner.split(model, Plan.balanced(model, 2), tmp_path / "out", inputs=inputs)
        found = partitioner.run(tmp_path / "out", inputs).values()
        for own, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(own, wanted, case.rtol, case.atol, err_msg=case.name)
        compared += 1
    assert compared >= 20
