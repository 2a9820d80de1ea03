"""A language model in two int8 stages, against llama.cpp and others unsplit on the same cores."""

import json
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import partitioner
from benchmarks.goals import at_least, at_most
from benchmarks.tools import environment
from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark.contenders import pipeline_contender, unsplit_contender
from partitioner.execution.benchmark.generation.driver import seeded_prompts
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.measure import measure_streams
from partitioner.execution.benchmark.generation.predicted import predicted_memory
from partitioner.execution.benchmark.measure import Contender, Measured
from partitioner.execution.hub import fetch
from partitioner.execution.workload import workload
from partitioner.formats import hub_names
from partitioner.graph.graph import Graph
from partitioner.progress import Progress
from partitioner.runtime.cores import available_cores
from partitioner.runtime.generation.generator import Generator

MODEL, TARGET = "hf:HuggingFaceTB/SmolLM2-135M-Instruct", "onnxruntime-int8"
PROMPT, NEW, ROUNDS, LONG_CONTEXT = 64, 48, 7, 1024
# By streams: the goal against llama.cpp, and the one after it.
GOALS = {1: (0.75, 1.0), 4: (1.3, 2.0)}
TEXT = "The lighthouse keeper climbed the stairs every evening, and on the night of the storm"
OURS, PEER = "two stages, a process each", "llama.cpp Q8_0"

Prompts = list[list[int]]
# Takes prompts and a count of new tokens. Gives the seconds to the first tokens, and for the rest.
Talk = Callable[[Prompts, int], list[float]]
# Prompt tokens and new tokens a second.
Rates = tuple[float, float]


@contextmanager
def llama_cpp(checkpoint: Path) -> Iterator[Callable[[Prompts, int], Any]]:
    """Wheels are built for any processor, so it is built here, which takes minutes at first."""
    os.environ["CMAKE_ARGS"] = "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"
    packages = ("llama-cpp-python==0.3.38", "gguf", "safetensors", "ml_dtypes")
    python = environment("llama", "--no-binary", "llama-cpp-python", *packages) / "python"
    command: list[str | Path] = [
        python,
        "-P",
        Path(__file__).with_name("llama_peer.py"),
        checkpoint,
    ]
    log = python.parents[1] / "last.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
        ) as p,
    ):

        def ask(prompts: Prompts, new: int) -> Any:
            assert p.stdin is not None
            assert p.stdout is not None
            p.stdin.write(json.dumps([prompts, new]).encode() + b"\n")
            p.stdin.flush()
            if not (answer := p.stdout.readline()):
                raise RuntimeError(f"llama.cpp has ended. See {log}.")
            return json.loads(answer)

        yield ask


def transformers_talk(checkpoint: Path) -> Talk:
    import torch
    import transformers

    torch.set_num_threads(len(available_cores()))
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)

    def talk(prompts: Prompts, new: int) -> list[float]:
        tokens, cache, times = torch.tensor(prompts), None, [time.perf_counter()]
        with torch.inference_mode():
            for _ in range(new):
                output = model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
                tokens, cache = output.logits.argmax(-1), output.cache
                times.append(time.perf_counter())
        return [times[1] - times[0], times[-1] - times[1]]

    return talk


def generator_talk(generator: Generator, prompts: Prompts, new: int) -> list[float]:
    """The second call takes up the caches of the first."""
    seconds = []
    for wanted in (1, new - 1):
        start = time.perf_counter()
        replies = [generator.generate(prompt, max_tokens=wanted) for prompt in prompts]
        found = [reply.result()["tokens"] for reply in replies]
        seconds.append(time.perf_counter() - start)
        assert all(len(tokens) == wanted for tokens in found)
        prompts = [[*prompt, *tokens] for prompt, tokens in zip(prompts, found, strict=True)]
    return seconds


def check_same_model(
    generator: Generator, ask: Callable[[Prompts, int], Any], folder: Path
) -> None:
    """At each place we go on from the peer's tokens, so that one difference makes no others."""
    from tokenizers import Tokenizer

    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    (theirs,) = ask([prompt], NEW)["tokens"]
    replies = (generator.generate(prompt + theirs[:place], max_tokens=1) for place in range(NEW))
    same = sum(r.result()["tokens"] == [token] for r, token in zip(replies, theirs, strict=True))
    at_least(f"Share of {PEER}'s greedy tokens that are ours too", same / NEW, 0.85)


def show_speeds(streams: int, rounds: dict[str, list[Rates]], how: str) -> None:
    """A ratio is the median of those within each round."""

    def against_peer(name: str) -> list[float]:
        return [own[1] / peer[1] for own, peer in zip(rounds[name], rounds[PEER], strict=True)]

    print(f"  Streams: {streams}. {PEER} is fastest with {how}.")
    for name, rates in rounds.items():
        reading, writing = map(median, zip(*rates, strict=True))
        ratio = median(against_peer(name))
        print(f"    {name:<36}{writing:7.1f} new tokens/s, {ratio:.2f} of {PEER}; ", end="")
        print(f"prompts {reading:.0f} tokens/s")
    ratios = against_peer(OURS)
    for goal in GOALS[streams]:
        detail = f"{min(ratios):.2f} to {max(ratios):.2f} by round"
        at_least(f"  {OURS} / {PEER}", median(ratios), goal, detail)


def show_memory(graph: Graph, measured: Measured, load: Load) -> None:
    predictions = predicted_memory(graph, measured.contender.plan, load)
    for number, (stage, predicted) in enumerate(zip(measured.stages, predictions, strict=True), 1):
        found = stage["memory_above_idle_bytes"]
        at_most(
            f"Stage {number} with {load.streams} x {load.context} tokens, error of memory in %",
            100 * abs(predicted / found - 1),
            15,
            f"{predicted / 1e6:.0f} MB predicted, {found / 1e6:.0f} measured",
        )


def main() -> None:
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    progress, model, seeds = Progress(), partitioner.load(MODEL), count()
    checkpoint = fetch(hub_names.parse(MODEL), progress).folder
    vocabulary = json.loads((checkpoint / "config.json").read_text())["vocab_size"]
    plan = partitioner.auto_split(model, 2, TARGET, streams=max(GOALS)).plan

    def rates(talk: Talk, streams: int, new: int, repeats: int) -> Rates:
        asked = (seeded_prompts(vocabulary, streams, PROMPT, next(seeds)) for _ in range(repeats))
        reading, writing = map(sum, zip(*(talk(prompts, new) for prompts in asked), strict=True))
        return repeats * streams * PROMPT / reading, repeats * streams * (new - 1) / writing

    with ExitStack() as stack:
        work = stack.enter_context(workload(model, batch_of(model, 1), 1, progress))
        ask, theirs = stack.enter_context(llama_cpp(checkpoint)), transformers_talk(checkpoint)
        pipeline = pipeline_contender(work, "pipeline", plan)
        unsplit = unsplit_contender(work, TARGET)
        assert isinstance(unsplit, Contender), unsplit
        for streams in GOALS:
            load = Load(PROMPT, NEW, streams, PROMPT + NEW)
            with Generator(pipeline.folder, load.context, streams) as generator:
                generator.manifest["generation"]["stop_tokens"] = []
                if streams == 1:
                    check_same_model(generator, ask, checkpoint)
                how = ask(seeded_prompts(vocabulary, streams, PROMPT, next(seeds)), 2)["how"]
                # With the tokens of a conversation, and how many of those make a round.
                others: dict[str, tuple[Talk, int, int]] = {
                    PEER: (lambda prompts, new: ask(prompts, new)["seconds"], NEW, 3),
                    "two stages, in the bundle's process": (
                        partial(generator_talk, generator),
                        NEW,
                        2,
                    ),
                    "transformers float32": (theirs, NEW // 4, 1),
                }
                for talk, *_ in others.values():
                    rates(talk, streams, 3, 1)
                rounds: dict[str, list[Rates]] = defaultdict(list)
                for _ in range(ROUNDS):
                    both = measure_streams(progress, [pipeline, unsplit], load, 0, [streams])
                    for name, run in zip((OURS, "ONNX Runtime int8, unsplit"), both, strict=True):
                        figures = run.figures
                        rounds[name].append(
                            (figures["prompt_tokens_per_second"], figures["throughput"])
                        )
                    for name, (talk, new, repeats) in others.items():
                        rounds[name].append(rates(talk, streams, new, repeats))
            show_speeds(streams, rounds, how)
            show_memory(model.graph, both[0], load)
        load = Load(2, 2, max(GOALS), LONG_CONTEXT)
        (filled,) = measure_streams(progress, [pipeline], load, 0, [load.streams])
        show_memory(model.graph, filled, load)
