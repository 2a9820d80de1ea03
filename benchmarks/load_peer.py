"""Load from the real `openai` and `tritonclient` packages. This runs in their own environment.

It reads one JSON object of options, and prints a list of what became of each request.
"""

import itertools
import json
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import openai
from tritonclient import http

# Takes a request's number, and gives its answer.
Ask = Callable[[int], Any]


def tensors(options: dict[str, Any], name: str, file: str) -> Ask:
    seconds, headers = options["hang_seconds"], {"Authorization": f"Bearer {options['token']}"}
    client = http.InferenceServerClient(
        options["url"].removeprefix("http://"), connection_timeout=seconds, network_timeout=seconds
    )
    with np.load(file) as saved:
        ((key, samples),) = saved.items()

    def ask(number: int) -> Any:
        sample = samples[number % len(samples), None]
        fed = http.InferInput(key, sample.shape, "FP32").set_data_from_numpy(sample)
        answer = client.infer(name, [fed], headers=headers)
        return answer.as_numpy(answer.get_response()["outputs"][0]["name"])

    return ask


def texts(options: dict[str, Any], name: str, prompts: list[Any], tokens: int) -> Ask:
    client = openai.OpenAI(
        base_url=f"{options['url']}/v1",
        api_key=options["token"],
        max_retries=0,
        timeout=options["hang_seconds"],
    )

    def ask(number: int) -> Any:
        *chunks, last = client.completions.create(
            model=name,
            prompt=prompts[number % len(prompts)],
            max_tokens=tokens,
            stream=True,
            stream_options={"include_usage": True},
        )
        text = "".join(chunk.choices[0].text for chunk in chunks)
        return {"text": text, "tokens": last.usage.completion_tokens}

    return ask


def main() -> None:
    warnings.simplefilter("ignore", DeprecationWarning)  # of completions without a chat
    options, numbers = json.load(sys.stdin), itertools.count()
    kinds: dict[str, Callable[..., Ask]] = {"tensors": tensors, "texts": texts}

    def work(client: dict[str, Any]) -> list[dict[str, Any]]:
        kind, done = client["kind"], []
        ask = kinds[kind](options, **client["with"])
        while (number := next(numbers)) < options["requests"]:
            outcome = {"kind": kind, "number": number, "began": time.monotonic()}
            try:
                outcome["answer"] = ask(number)
            except Exception as error:  # each client has classes of its own
                outcome["error"] = f"{type(error).__name__}: {error}"
            done.append(outcome | {"ended": time.monotonic()})
            if "error" in outcome:
                time.sleep(options["pause_seconds"])
        return done

    with ThreadPoolExecutor(len(options["clients"])) as pool:
        outcomes = list(itertools.chain(*pool.map(work, options["clients"])))
    json.dump(outcomes, sys.stdout, default=np.ndarray.tolist)


if __name__ == "__main__":
    main()
