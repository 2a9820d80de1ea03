from keras import layers

import partitioner
from tests.support.accelerated import IMAGE, chain
from tests.support.models import noise


def test_vela_says_what_stays_on_the_cpu_and_offload_leaves_it_behind(tmp_path):
    steps = layers.Conv2D(8, 3), layers.UnitNormalization(name="unit"), layers.Conv2D(4, 3)
    model = partitioner.load(chain(IMAGE, *steps))
    whole = partitioner.Plan.whole(model, "ethos-u")
    (stage,) = partitioner.split(model, whole, tmp_path, inputs={"x": noise(8, *IMAGE)})["stages"]
    report = stage["report"]
    assert {op["op"] for op in report["cpu_operators"]} > {"QUANTIZE", "DEQUANTIZE"}
    assert min(report[key] for key in ("time_ms", "sram_bytes", "flash_bytes")) > 0
    assert b"ethos-u" in (tmp_path / "stage_1_vela.tflite").read_bytes()
    left = partitioner.offload(model, "ethos-u", min_segment=1).report["left_on_fallback"]
    assert [(own["nodes"], "on the CPU" in own["reason"]) for own in left] == [(["unit"], True)]
