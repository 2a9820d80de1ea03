"""A language model that fits none of three machines, from the Hub to the `openai` client."""

import contextlib
import os
import threading

import psutil
import pytest
from playwright.sync_api import expect

from tests.browser.helpers import button
from tests.clients import run_client
from tests.support.machines import Lab
from tests.support.site import PASSWORD

MODEL, MEMORY, TOKENS = "HuggingFaceTB/SmolLM2-1.7B-Instruct", 3.5e9, 40
# Megabits a second.
LINKS = {"attic": 1000, "cellar": 600, "shed": 400}
MESSAGES = [{"role": "user", "content": "Why is the sky blue?"}]
LONG_MS = 30 * 60_000


def greedy_answer():
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    given = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
    (tokens,) = model.generate(**given, max_new_tokens=TOKENS, do_sample=False)
    return tokenizer.decode(tokens[given["input_ids"].shape[1] :], skip_special_tokens=True)


def streamed(lab):
    """The pieces of the answer."""
    return run_client(
        """
        import openai
        client = openai.OpenAI(base_url=url + "/v1", api_key=token, max_retries=0)
        asked = {"model": "smol", "messages": messages, "max_tokens": count, "stream": True}
        for chunk in client.chat.completions.create(**asked):
            tell(chunk.choices[0].delta.content or "")
        """,
        url=lab.site.url,
        token=lab.owner.authorization["Authorization"].split()[1],
        messages=MESSAGES,
        count=TOKENS,
    )


@contextlib.contextmanager
def private_peaks(lab):
    """Of all processes of each machine together, Ray's included."""
    peaks, done = dict.fromkeys(LINKS, 0), threading.Event()

    def watch():
        while not done.wait(0.5):
            for name in LINKS:
                with contextlib.suppress(psutil.NoSuchProcess):
                    used = [process.memory_info() for process in lab.processes(name)]
                    peaks[name] = max(peaks[name], sum(each.rss - each.shared for each in used))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def partition_over_machines(page):
    page.get_by_label("From the Hugging Face Hub").fill(MODEL)
    page.get_by_label("From the Hugging Face Hub").press("Enter")
    page.wait_for_selector("[data-graph-ready]", timeout=LONG_MS)
    page.get_by_text("Auto-split ▾").click()
    for name in LINKS:
        page.get_by_role("checkbox", name=f"{name} (").check()
    page.get_by_text("Advanced").first.click()
    page.get_by_label("Profile the targets first").check()
    button(page, "Find the best split").click()
    expect(button(page, "Apply this preview")).to_be_visible(timeout=LONG_MS)
    with page.expect_response(lambda response: response.request.method == "PATCH") as saved:
        button(page, "Apply this preview").click()
    button(page, "Partition").click()
    expect(button(page, "Serve")).to_be_visible(timeout=LONG_MS)
    return saved.value.json()["stages"]


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.skipif(not os.environ.get("STAGECUT_TEST_LARGE"), reason="`make test-large` runs it")
def test_it_is_planned_deployed_and_outlives_a_machine(visitor):
    page, wanted = visitor, greedy_answer()
    machines = {name: (f"{MEMORY / 1e9}GB", mbps) for name, mbps in LINKS.items()}
    with Lab(machines) as lab, private_peaks(lab) as peaks:
        page.goto(lab.site.url)
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        button(page, "Sign in").click()
        stages = partition_over_machines(page)
        placed = {stage["custom"]["machine_name"]: stage["target"] for stage in stages}
        assert placed == dict.fromkeys(LINKS, "onnxruntime")

        button(page, "Serve").click()
        page.get_by_label("Name, which clients").fill("smol")
        button(page.get_by_role("dialog"), "Serve").click()
        state = page.locator("h1 + [role=status]")
        expect(state).to_have_text("Ready", timeout=LONG_MS)
        pieces = streamed(lab)
        assert ("".join(pieces), len(pieces) > TOKENS / 2) == (wanted, True)

        lab.kill("cellar")
        expect(state).to_have_text("Starting")
        expect(page.get_by_text("The machine 'cellar' is offline").first).to_be_visible()
        lab.rejoin("cellar")
        expect(state).to_have_text("Ready", timeout=LONG_MS)
        assert "".join(streamed(lab)) == wanted
        page.goto("about:blank")
    print(peaks, wanted)
    assert max(peaks.values()) < MEMORY
