"""A reply of a partition's language model."""

import time
from typing import Any

from partitioner.progress import Progress
from partitioner.wording import plural
from webapp.jobs import lifecycle, submitting
from worker import bundles
from worker.context import Context, Outcome
from worker.progress import StoppedError

_EVENT_SECONDS = 0.12


class _Coalesced(Progress):
    """Each event is a row, so pieces that come soon after one another share theirs."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress, self._unsent, self._due_at = progress, "", 0.0
        self.sent = 0

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        self._unsent += data["text"]

    def check(self) -> None:
        if self._unsent and time.monotonic() >= self._due_at:
            self._progress.emit("text", {"text": self._unsent})
            self.sent += len(self._unsent)
            self._unsent, self._due_at = "", time.monotonic() + _EVENT_SECONDS
        self._progress.check()


def run(context: Context) -> Outcome:
    job, progress, options = context.job, context.progress, dict(context.job.params)
    zipped = submitting.require_bundle(submitting.partition_of(job))
    del options["partition"]
    prompt = options.pop("messages" if "messages" in options else "prompt")
    with bundles.using(zipped, context.folder / "bundle", progress) as bundle:
        reply, text = bundle.generate(prompt, **options), _Coalesced(progress)
        streams = bundle.manifest["generation"]["streams"]
        if streams and bundles.replies_of(zipped.job_id) > streams:
            progress.update(
                0, f"Waiting for another reply, as the partition has {plural(streams, 'stream')}"
            )
        else:
            progress.update(0, "Reading the prompt")
        try:
            result = reply.result(text)
        except StoppedError:
            if not lifecycle.should_stop(job):
                raise
            result = reply.result()  # as far as it came
    if rest := result["text"][text.sent :]:
        progress.emit("text", {"text": rest})
    return Outcome(result, is_cancelled=result["finish_reason"] == "cancelled")
