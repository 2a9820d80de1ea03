"""Two deployments under load, while their stages, fronts, the worker and the server are killed."""

import contextlib
import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import partitioner
from benchmarks.goals import at_most
from benchmarks.load import HANG_SECONDS, client, send_load
from benchmarks.site import Site, running_site
from partitioner.execution.hub import fetch
from partitioner.formats import hub_names
from partitioner.progress import Progress

PICTURES, TEXTS = "hf:microsoft/resnet-50", "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
REQUESTS, CLIENTS, SAMPLES, TOKENS = 1000, 16, 48, 8
# By depth below the server, and how often each is chosen. Those in between are fork servers.
VICTIMS = {0: ("server", 1), 1: ("worker", 1), 3: ("front", 2), 5: ("stage", 8)}
PAUSE_SECONDS = (3, 9)
_SUBJECTS = ("sea", "city", "king", "engine", "forest", "teacher", "winter", "library")
_OPENINGS = (
    "The {} is",
    "I once saw a {} that",
    "Nobody knows why the {}",
    "Three facts on the {}:",
)
PROMPTS = [opening.format(subject) for opening in _OPENINGS for subject in _SUBJECTS]


def _expected(file: Path) -> dict[str, Any]:
    """transformers' own answers, and the pictures in `file`. No two answers are alike."""
    import torch
    import transformers

    seeing, talking = (fetch(hub_names.parse(n), Progress()).folder for n in (PICTURES, TEXTS))
    blocks = np.random.default_rng(0).normal(size=(SAMPLES, 3, 7, 7)).astype("float32")
    np.savez(file, pixel_values=(pictures := blocks.repeat(32, 2).repeat(32, 3)))
    classifier = transformers.AutoModelForImageClassification.from_pretrained(seeing)
    decoder = transformers.AutoModelForCausalLM.from_pretrained(talking, dtype=torch.float32)
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(talking), []
    with torch.inference_mode():
        logits = classifier(torch.from_numpy(pictures)).logits.numpy()
        for prompt in PROMPTS:
            given = tokenizer(prompt, return_tensors="pt")
            (tokens,) = decoder.generate(**given, max_new_tokens=TOKENS, do_sample=False)
            new = tokens[given["input_ids"].shape[1] :]
            texts.append(tokenizer.decode(new, skip_special_tokens=True))
    assert len(set(texts)) == len(texts)
    assert not any(np.allclose(a, b, atol=1e-3) for n, a in enumerate(logits) for b in logits[:n])
    return {"tensors": logits, "texts": texts}


def _is_right(outcome: Any, expected: dict[str, Any]) -> bool:
    wanted = (all_wanted := expected[outcome["kind"]])[outcome["number"] % len(all_wanted)]
    if outcome["kind"] == "texts":
        return bool(outcome["answer"]["text"] == wanted)
    return bool(np.allclose(outcome["answer"], wanted, atol=1e-3))


def _kill_at_random(site: Site, done: threading.Event) -> Counter[str]:
    chance, killed = random.Random(0), Counter[str]()
    # Drawn without putting back, so that no kind is spared by chance.
    depths = [depth for depth, (_, times) in VICTIMS.items() for _ in range(times)]
    for depth in itertools.cycle(chance.sample(depths, len(depths))):
        if done.wait(chance.uniform(*PAUSE_SECONDS)):
            break
        with contextlib.suppress(psutil.NoSuchProcess):
            level = [psutil.Process(site.pid)]
            for _ in range(depth):
                level = [child for process in level for child in process.children()]
            if level:
                chance.choice(level).kill()
                killed[VICTIMS[depth][0]] += 1
        if depth == 0:
            site.restart()
    return killed


def main() -> None:
    with running_site() as site, contextlib.ExitStack() as stack:
        expected = _expected(file := site.folder / "pictures.npz")
        for name, location in ("pictures", PICTURES), ("texts", TEXTS):
            stages = partitioner.Plan.balanced(partitioner.load(location), 2).to_dict()["stages"]
            stack.enter_context(site.deployed(site.partitioned(location, stages), name))
        clients = [
            client("tensors", name="pictures", file=file),
            client("texts", name="texts", prompts=PROMPTS, tokens=TOKENS),
        ] * (CLIENTS // 2)
        with ThreadPoolExecutor() as pool:
            killing = pool.submit(_kill_at_random, site, done := threading.Event())
            try:
                outcomes = send_load(site.url, site.token, clients, REQUESTS)
            finally:
                done.set()
    answered = [each for each in outcomes if "answer" in each]
    longest = max(each["ended"] - each["began"] for each in outcomes)
    print(f"  {len(outcomes):,} requests from {CLIENTS} clients")
    print(f"  Killed: {dict(killing.result())}")
    print(f"  Answered: {dict(Counter(each['kind'] for each in answered))}")
    for error, times in Counter(each.get("error") for each in outcomes).most_common():
        if error:
            print(f"  {times} x {error[:200]}")
    at_most("Wrong answers", sum(not _is_right(each, expected) for each in answered), 0)
    hung = sum(each["ended"] - each["began"] >= HANG_SECONDS for each in outcomes)
    at_most("Requests that hung", hung, 0, f"the longest took {longest:.0f} s")
