"""The generator, against an unsplit model that reads every token anew."""

import json
import random
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import partitioner
from partitioner.runtime.generation.generator import Generator
from partitioner.runtime.generation.rings import InTurn, Overlapping
from partitioner.runtime.generation.sampling import choose
from partitioner.runtime.generation.stage import Stage
from partitioner.runtime.generation.steps import Row, Step, take_joined
from tests.decoders import VOCABULARY, greedy_tokens, unsplit_logits, write_decoder

CONTEXT = 1024


@pytest.fixture(scope="module", params=["fused", "plain"])
def split(request, tmp_path_factory):
    """The model's folder, and its bundle of three stages."""
    folder = tmp_path_factory.mktemp(request.param)
    model = partitioner.load(write_decoder(folder / "model", request.param == "fused"))
    plan = partitioner.Plan.from_cuts(model, ["layers.0.out", "layers.2.q"])
    partitioner.split(model, plan, folder / "bundle")
    return folder / "model", folder / "bundle"


def stages_of(bundle, streams=4):
    manifest = json.loads((bundle / "manifest.json").read_bytes())
    return manifest, [Stage.load(bundle, manifest, n, CONTEXT, streams, 1) for n in range(3)]


def tokens(count, seed=0):
    return random.Random(seed).choices(range(256), k=count)


def through(stages, step):
    for stage in stages:
        step = stage(step)
    assert step.failure is None
    return step


@pytest.mark.parametrize("length", [1, 5, 255, 256, 257, 600])
def test_a_prompt_of_any_length_gives_the_unsplit_tokens(split, length):
    model, bundle = split
    with Generator(bundle) as generator:
        result = generator.generate(tokens(length), max_tokens=6).result()
    assert result["tokens"] == greedy_tokens(model, tokens(length), 6)
    assert (result["prompt_tokens"], result["finish_reason"]) == (length, "length")
    assert len(result["stages"]) == 3


def test_logits_do_not_depend_on_neighbours_order_or_going_back(split):
    """Conversations grow past a buffer's room, meet in any order, and go back."""
    model, bundle = split
    _, stages = stages_of(bundle)
    choices, held = random.Random(1), {}
    for slot, length in enumerate((3, 250, 40, 1)):
        held[slot] = tokens(length, slot)
        through(stages, Step([Row(slot, 0, held[slot])]))
    for number in range(24):
        slots = choices.sample(range(4), choices.randint(1, 4))
        if number % 10 == 9:
            held[slots[0]] = held[slots[0]][: choices.randrange(3)]
        rows = [Row(slot, len(held[slot]), [choices.randrange(256)]) for slot in slots]
        logits = through(stages, Step(rows, all_logits=True)).tensors["logits"]
        for row, found in zip(rows, logits, strict=True):
            held[row.slot] = held[row.slot] + row.tokens
            expected = unsplit_logits(model, held[row.slot])[-1:]
            np.testing.assert_allclose(found, expected, atol=1e-4)
    assert max(map(len, held.values())) > 256


def test_only_hidden_states_cross_and_only_a_token_comes_back(split):
    manifest, stages = stages_of(split[1])
    state = {entry[end] for entry in manifest["state"] for end in ("input", "output")}
    step = Step([Row(0, 0, tokens(9), (0.0, 1.0, 0))])
    for stage in stages:
        header, arrays = stage(step).to_message()
        step = Step.from_message(json.loads(json.dumps(header)), arrays)
        assert state.isdisjoint(step.tensors)
    assert step.tensors == {}
    assert [step.rows[0].token] == greedy_tokens(split[0], tokens(9), 1)


def test_the_head_can_skip_all_but_the_last_position(split):
    _, stages = stages_of(split[1])
    step = through(stages[:2], Step([Row(0, 0, tokens(9))]))
    stages[2]._passed_on = {"logits"}
    assert stages[2](step).tensors["logits"].shape == (1, 1, VOCABULARY)


def test_a_later_stage_joins_the_steps_that_wait_for_it(split):
    model, bundle = split
    manifest, stages = stages_of(bundle)
    prompts = {2: tokens(30), 0: tokens(4, 1), 1: tokens(11, 2)}
    for slot, prompt in prompts.items():
        through(stages, Step([Row(slot, 0, prompt[:-1])]))
    steps = [
        Step([Row(slot, len(prompt) - 1, prompt[-1:], (0.0, 1.0, 0))], most_rows=4)
        for slot, prompt in prompts.items()
    ]
    waiting, done = deque(map(stages[0], steps)), []
    while waiting:
        done.append(through(stages[1:], take_joined(waiting, manifest["generation"])))
    # A plain export's mask crosses, and fits only the step that it was made for.
    assert len(done) == (1 if manifest["generation"]["in_place"] else 3)
    found = {row.slot: [row.token] for step in done for row in step.rows}
    assert found == {slot: greedy_tokens(model, prompt, 1) for slot, prompt in prompts.items()}


def test_joining_keeps_the_order_of_a_conversations_steps():
    generation = {"batching": "right", "joins": {}}
    rows = [Row(0, 5, [1]), Row(1, 0, [1, 2]), Row(1, 2, [3]), Row(0, 6, [1]), Row(2, 9, [1])]
    waiting = deque(Step([row], most_rows=8) for row in rows)
    assert take_joined(waiting, generation).rows == [rows[0], rows[4]]
    assert [step.rows[0] for step in waiting] == rows[1:4]


@pytest.mark.parametrize("overlaps", [False, True])
def test_more_conversations_than_streams_each_get_their_own_tokens(split, overlaps):
    model, bundle = split
    manifest, stages = stages_of(bundle)
    batches = []

    def first(step):
        batches.append({row.past for row in step.rows})
        return stages[0](step)

    watched = [first, *stages[1:]]
    ring = Overlapping(watched, manifest["generation"], 2) if overlaps else InTurn(watched)
    prompts = [tokens(length, length) for length in (3, 300, 17, 1, 64, 513, 9)]
    with Generator(bundle, streams=4, ring=ring) as generator, ThreadPoolExecutor(7) as pool:
        replies = [generator.generate(prompt, max_tokens=10) for prompt in prompts]
        found = list(pool.map(lambda reply: reply.result()["tokens"], replies))
    assert found == [greedy_tokens(model, prompt, 10) for prompt in prompts]
    assert max(map(len, batches)) > 1


def test_stages_work_on_different_conversations_at_once(split):
    manifest, stages = stages_of(split[1])
    both = threading.Barrier(2, timeout=30)

    def meeting(stage, slot):
        def call(step):
            if step.rows[0].slot == slot:
                both.wait()
            return stage(step)

        return call

    ring = Overlapping(
        [meeting(stages[0], 1), meeting(stages[1], 0), stages[2]], manifest["generation"], 2
    )
    with Generator(split[1], streams=2, ring=ring) as generator:
        replies = [generator.generate(tokens(5, seed), max_tokens=1) for seed in range(2)]
        assert [len(reply.result()["tokens"]) for reply in replies] == [1, 1]


def test_a_follow_up_reuses_its_own_cache_beside_another_conversation(split):
    model, bundle = split
    with Generator(bundle, streams=2) as generator:
        messages = [{"role": "user", "content": "Wie spät ist es?"}]
        first = generator.generate(messages, max_tokens=8).result()
        generator.generate("Something else entirely", max_tokens=3).result()
        messages += [{"role": "assistant", "content": first["text"]}]
        messages += [{"role": "user", "content": "Und jetzt?"}]
        second = generator.generate(messages, max_tokens=8).result()
        assert second["reused_tokens"] == first["prompt_tokens"] + 7
        assert second["tokens"] == greedy_tokens(model, generator.encode(messages), 8)


def test_the_context_bounds_the_prompt_and_the_reply(split):
    with Generator(split[1], context=40) as generator:
        with pytest.raises(ValueError, match="has 41 tokens, and the context holds 40"):
            generator.generate(tokens(41))
        result = generator.generate(tokens(38), max_tokens=50).result()
    assert result["tokens"] == greedy_tokens(split[0], tokens(38), 3)
    assert result["finish_reason"] == "context"
    with pytest.raises(ValueError, match="1,024 tokens at most, not 2,000"):
        Generator(split[1], context=2000)


def test_stop_tokens_stop_strings_and_cancelling_end_a_reply(split):
    with Generator(split[1], streams=1) as generator:
        whole = generator.generate("Hello", max_tokens=12).result()
        stop = whole["text"][5:8]
        cut = generator.generate("Hello", max_tokens=12, stop=["!", stop])
        assert "".join(cut) == whole["text"][: whole["text"].index(stop)]
        assert cut.result()["finish_reason"] == "stop"

        left = generator.generate("Hello", max_tokens=500)
        assert next(left) == whole["text"][0]
        left.cancel()
        assert left.result()["finish_reason"] == "cancelled"

        place = whole["tokens"].index(whole["tokens"][-1])
        generator.manifest["generation"]["stop_tokens"] = whole["tokens"][-1:]
        ended = generator.generate("Hello", max_tokens=12).result()
        assert (ended["tokens"], ended["text"]) == (
            whole["tokens"][: place + 1],
            whole["text"][:place],
        )


def test_a_reply_that_is_cancelled_amid_a_token_gets_all_of_it(split):
    with Generator(split[1]) as generator, ThreadPoolExecutor(1) as pool:
        reply, results = generator.generate("Hello"), []
        add = reply._request.on_token

        def cancelling(token):
            if reply._request.tokens:
                reply.cancel()
                results.append(pool.submit(reply.result))
                wait(results, timeout=0.1)
            return add(token)

        reply._request.on_token = cancelling
        assert reply.result() == results[0].result()


def test_a_seed_gives_the_same_sample_whatever_runs_beside_it(split):
    options = {"max_tokens": 12, "temperature": 1.5, "top_p": 0.9}
    with Generator(split[1]) as generator:
        alone = generator.generate("Hello", **options).result()
        seeds = (alone["seed"] + 1, alone["seed"], alone["seed"] + 2)
        replies = [generator.generate("Hello", seed=seed, **options) for seed in seeds]
        same = [reply.result()["tokens"] == alone["tokens"] for reply in replies]
    assert same == [False, True, False]


def test_a_failed_step_ends_its_reply_and_no_other(split):
    model, bundle = split
    with Generator(bundle, streams=1) as generator:
        generator.manifest["tensors"]["logits"]["example"][-1] = 10**6
        broken = generator.generate([*tokens(300), 5000])
        sound = generator.generate(tokens(301), max_tokens=3)
        with pytest.raises(RuntimeError, match="Stage 1 failed"):
            broken.result()
        assert sound.result()["tokens"] == greedy_tokens(model, tokens(301), 3)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {"raw": True}, "no tokens"),
        ([], {}, "no tokens"),
        ([VOCABULARY], {}, "from 0 to 257"),
        ([{"role": "user"}], {}, "needs a `role` and a `content`"),
        ("\ud800", {}, "not valid Unicode"),
        ("Hi", {"temperature": float("nan")}, "temperature"),
        ("Hi", {"top_p": 0}, "Top-p"),
        ("Hi", {"seed": -1}, "seed"),
        ("Hi", {"max_tokens": 0}, "new tokens"),
        ("Hi", {"stop": [""]}, "stop string"),
    ],
)
def test_bad_requests_are_refused(split, prompt, options, message):
    with Generator(split[1]) as generator, pytest.raises(ValueError, match=message):
        generator.generate(prompt, **options)


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1.0, 1.0, [0.1, 0.4, 0.2, 0.3]),
        (0.5, 1.0, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (1.0, 0.6, [0, 4 / 7, 0, 3 / 7]),
        (1.0, 1e-9, [0, 1, 0, 0]),
        (1e-320, 1.0, [0, 1, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(temperature, top_p, expected):
    logits = np.log(np.array([0.1, 0.4, 0.2, 0.3], "float32"))
    drawn = [choose(logits, temperature, top_p, 7, position) for position in range(3000)]
    shares = np.bincount(drawn, minlength=4) / len(drawn)
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert list(shares == 0) == [share == 0 for share in expected]


def test_logits_that_are_not_finite_give_no_token():
    with pytest.raises(RuntimeError, match="not finite"):
        choose(np.array([1.0, np.nan]), 0.0, 1.0, 0, 0)
