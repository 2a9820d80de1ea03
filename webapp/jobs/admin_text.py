"""A job's log and documents as the admin shows them: readable, and short whatever their size."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from django.core.paginator import Paginator
from django.utils.html import format_html, format_html_join

from partitioner.plan.target import CustomTarget
from partitioner.wording import plural
from webapp.api.text import readable
from webapp.jobs.models import Event, Job
from webapp.jobs.setup import JobStage

_EVENTS_A_PAGE = 100
_LONGEST_LINE = 300
_LONGEST_DOCUMENT = 5_000


def log_page(job: Job, event_type: str, number: str) -> dict[str, object]:
    events = job.events.filter(type=event_type) if event_type else job.events.all()
    paginator = Paginator(events, _EVENTS_A_PAGE)
    page = paginator.get_page(number)
    return {
        "page": page,
        "numbers": paginator.get_elided_page_range(page.number),
        "lines": [(event, _shortened(_describe(event), _LONGEST_LINE)) for event in page],
        "type": event_type,
        "types": job.events.order_by("type").values_list("type", flat=True).distinct(),
    }


def _describe(event: Event) -> str:
    data = event.data
    if event.type == "progress":
        return f"{data.get('progress') or 0:.0%} {data.get('message', '')}"
    if event.type == "finished":
        error = data.get("error")
        return f"{data['state']}, {error['code']}: {error['detail']}" if error else data["state"]
    return str(data.get("message") or _in_words(data))


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(
            _in_words(item) if key == "values" else f"{key.replace('_', ' ')} {_in_words(item)}"
            for key, item in value.items()
        )
    if isinstance(value, list):
        return f"[{', '.join(map(_in_words, value))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None else str(value)


def in_lines(lines: Iterable[str]) -> str:
    rows = ((_shortened(readable(line), _LONGEST_LINE),) for line in lines)
    return format_html_join("", "<div>{}</div>", rows) or "-"


def named_values(values: Mapping[str, Any]) -> str:
    return in_lines(f"{key}: {_in_words(value)}" for key, value in values.items())


def stage_line(stage: JobStage) -> str:
    target = stage["target"]
    if custom := stage.get("custom"):
        settings = CustomTarget.from_dict(target, custom).to_text()
        target = settings if custom["name"] == settings else f"{custom['name']} ({settings})"
    line = f"{plural(stage['node_count'], 'node')} on {target}"
    line += f", cut after {stage['cut']}" if stage["cut"] else ""
    return line + (f", sent as {stage['transfer']}" if stage["transfer"] else "")


def as_text(document: Any) -> str:
    if not isinstance(document, str):
        document = json.dumps(document, indent=2, ensure_ascii=False)
    return readable(document)


def excerpt(document: Any, whole_url: str) -> str:
    if not document:
        return "-"
    text = as_text(document)
    if len(text) <= _LONGEST_DOCUMENT:
        return format_html("<pre>{}</pre>", text)
    return format_html(
        '<pre>{}</pre><a href="{}">Download all {} characters</a>',
        _shortened(text, _LONGEST_DOCUMENT),
        whole_url,
        f"{len(text):,}",
    )


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
