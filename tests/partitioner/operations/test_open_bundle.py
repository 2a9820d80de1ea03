import enum
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import partitioner
from partitioner.execution.bundle import loaded
from partitioner.execution.bundle.manifest import read_manifest
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine
from tests.decoders import unsplit_logits
from tests.support.models import refusal
from tests.support.onnx_models import onnx_file
from tests.support.site import ROOT, is_alive, wait_for
from tests.support.talking import expected, messages, rendered

# More than the context holds, so that a reply which is not cancelled ends otherwise.
ENDLESS = 10**6


@pytest.fixture(scope="module")
def opened(talker):
    with partitioner.open_bundle(talker[1]) as bundle:
        yield bundle


def test_pieces_and_result_are_the_unsplit_models(talker, opened):
    tokens, text = expected(talker[0], rendered("Grüß dich", system="Be brief"), 12)
    reply = opened.generate("Grüß dich", system="Be brief", max_tokens=12)
    assert list(reply) == list(text)
    result = reply.result()
    assert (result["tokens"], result["text"], result["finish_reason"]) == (tokens, text, "length")
    assert result.keys() == partitioner.operations.generate.Result.__annotations__.keys()
    once = partitioner.generate(talker[1], "Grüß dich", system="Be brief", max_tokens=12)
    assert once["tokens"] == tokens


def test_a_callers_own_classes_do_not_reach_the_bundles_process(opened):
    words = enum.StrEnum("Words", ["user", "hello"])
    plain = opened.generate("hello", system="user", max_tokens=3).result()["tokens"]
    for prompt in (words.hello, [{"role": words.user, "content": words.hello}]):
        reply = opened.generate(prompt, system=words.user, stop=words.user, max_tokens=3)
        assert reply.result()["tokens"] == plain
    with pytest.raises(partitioner.StagecutError, match="only what JSON can"):
        opened.generate([{"role": "user", "content": "hello", "sent": object()}])


def test_a_prompt_is_text_messages_or_ids(talker, opened):
    tokens, _ = expected(talker[0], "abc", 5)
    ids = np.array([64, 65, 66])
    for prompt in ("abc", messages("abc"), ids, ids.tolist()):
        assert opened.generate(prompt, raw=True, max_tokens=5).result()["tokens"] == tokens


def test_a_follow_up_reuses_its_cache(talker, opened):
    first = opened.generate(messages("One"), max_tokens=8).result()
    second = opened.generate(messages("One", first["text"], "Two"), max_tokens=8).result()
    assert second["reused_tokens"] >= first["prompt_tokens"] + 7
    assert second["tokens"] == expected(talker[0], rendered("One", first["text"], "Two"), 8)[0]


def test_replies_of_several_threads_or_of_one_do_not_mix(talker, opened):
    prompts = [f"{n} " * (n + 1) for n in range(6)]
    texts = [expected(talker[0], rendered(prompt), 10)[1] for prompt in prompts]
    with ThreadPoolExecutor(6) as pool:
        assert [*pool.map(lambda p: "".join(opened.generate(p, max_tokens=10)), prompts)] == texts
    rounds = zip(*(opened.generate(prompt, max_tokens=10) for prompt in prompts), strict=True)
    assert ["".join(pieces) for pieces in zip(*rounds, strict=True)] == texts


def test_leaving_a_loop_or_ctrl_c_cancels_only_that_reply(opened):
    left, interrupted = (opened.generate(text, max_tokens=ENDLESS) for text in ("a", "b"))
    other = opened.generate("c", max_tokens=20)
    for _ in left:
        break

    class CtrlC(partitioner.progress.Progress):
        def emit(self, kind, data):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted.result(CtrlC())
    endings = [reply.result()["finish_reason"] for reply in (left, interrupted, other)]
    assert endings == ["cancelled", "cancelled", "length"]


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("a" * 9000, {"raw": True}, "9,000 tokens, and the context holds 8,192"),
        ("", {"raw": True}, "no tokens"),
        ([[1, 2]], {}, "text, a list of messages or a list of token ids"),
        ([999], {}, "go from 0 to 257"),
        ([1], {"system": "Hi"}, "cannot go before token ids"),
        ([{"role": "user"}], {}, "`role` and a `content`"),
        ("a", {"top_p": 2}, "`top_p` must be 1"),
        ("a", {"stop": ""}, "`stop` must be"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused_at_once(opened, prompt, options, message):
    assert message in refusal(opened.generate, prompt, **options).detail


def test_a_language_model_is_loaded_once_for_arrays_too(talker, opened, monkeypatch):
    logits = opened(input_ids=[[5, 6, 7]])["logits"]
    np.testing.assert_allclose(logits[0], unsplit_logits(talker[0], [5, 6, 7]), atol=1e-4)
    made, make = [], OnnxRuntimeEngine.__init__
    monkeypatch.setattr(OnnxRuntimeEngine, "__init__", lambda *given: made.append(make(*given)))
    here = loaded.LoadedBundle(None, talker[1], read_manifest(talker[1]), None, None, ())
    here.call(None, {"input_ids": [[5]]})
    here._generator.close()
    assert len(made) == 2


def test_any_bundle_takes_arrays(tmp_path):
    model = partitioner.load(onnx_file(tmp_path))
    manifest = partitioner.split(model, partitioner.Plan.from_cuts(model, ["b"]), tmp_path / "out")
    (name,), sample = (port["name"] for port in manifest["inputs"]), "out/sample_inputs.npz"
    (array,) = np.load(tmp_path / sample).values()
    wanted = partitioner.run(tmp_path / "out", array)
    with partitioner.open_bundle(tmp_path / "out") as bundle:
        assert "Reshape it" in refusal(bundle, array[None]).detail
        assert refusal(bundle.generate, "Hi").code == "cannot_generate"
        for outputs in (bundle(array), bundle({name: array}), bundle(**{name: array})):
            np.testing.assert_equal(outputs, wanted)
    assert refusal(bundle, array).code == "bundle_closed"
    assert refusal(partitioner.open_bundle, tmp_path).code == "invalid_bundle"


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_whoever_waits_learns_of_the_end(talker, ending):
    bundle = partitioner.open_bundle(talker[1])
    child = psutil.Process(bundle.pid)
    family, reply = [child, *child.children()], bundle.generate("a", max_tokens=ENDLESS)
    threading.Thread(target=bundle.close if ending == "closed" else child.kill).start()
    words = "Open it again" if ending == "closed" else "SIGKILL"
    for attempt in (reply.result, reply.result, bundle.reset):
        assert words in refusal(attempt).detail
    assert bundle.closed
    wait_for(lambda: not any(map(is_alive, family)))


def test_a_forgotten_bundle_closes_once_its_replies_are_gone(talker):
    bundle = partitioner.open_bundle(talker[1])
    child, reply = psutil.Process(bundle.pid), bundle.generate("a", max_tokens=3)
    del bundle
    gc.collect()
    assert len(reply.result()["tokens"]) == 3
    del reply
    assert not is_alive(child)


def test_idleness_is_no_hang_and_a_hang_is_ended(talker, monkeypatch):
    with partitioner.open_bundle(talker[1]) as bundle:
        monkeypatch.setenv("STAGECUT_HANG_SECONDS", "1.5")
        time.sleep(3)
        bundle.reset()
        os.kill(bundle.pid, signal.SIGSTOP)
        assert refusal(bundle.reset).code == "process_hung"


def test_a_script_loads_no_framework_and_leaves_nothing_behind(talker, tmp_path):
    script = (
        "import sys, partitioner\n"
        f"bundle = partitioner.open_bundle({str(talker[1])!r})\n"
        f"reply = bundle.generate('a', max_tokens={ENDLESS})\n"
        "next(reply)\n"
        "print(bundle.pid, {'onnxruntime', 'tokenizers', 'jinja2'} & {*sys.modules})"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    pid, imported = done.stdout.split()
    assert (imported, done.stderr) == ("set()", "")
    assert not psutil.pid_exists(int(pid))
    assert list(tmp_path.glob("stagecut-*")) == []
