"""A comparison of cuts as a table."""

from collections.abc import Iterator

from partitioner.cli.tables import table
from partitioner.plan.trade import CutComparison, TradeFigures
from partitioner.plan.trade_advice import unsplit_names
from partitioner.wording import decimal_size, figure, plural


def _rounded(value: float) -> str:
    return figure(round(value, 3))


def _remark(figures: TradeFigures) -> str:
    over = [f"over the {part}'s memory" for part in figures["over_memory"]]
    return ", ".join([*over, *(f"the {part} cannot run it" for part in figures["cannot_run"])])


def comparison_lines(comparison: CutComparison) -> Iterator[str]:
    on_device, on_server = comparison["all_on_device"], comparison["all_on_server"]
    sent, cuts, unit = comparison["sent_input"], comparison["cuts"], comparison["unit"]
    keys = ["device_ms", "link_ms", "server_ms", *["others_ms"] * bool(on_device["others_ms"])]

    def row(name: str, size: str, figures: TradeFigures) -> list[str]:
        values = (figures[key] for key in (*keys, "latency_ms", "throughput"))  # type: ignore[literal-required]
        return [name, size, *map(_rounded, values), _remark(figures)]

    near, far = unsplit_names(comparison)
    rows = [
        row(f"({far})", decimal_size(sent["bytes"]) if sent else "", on_server),
        *(row(" + ".join(cut["after"]), decimal_size(cut["sent_bytes"]), cut) for cut in cuts),
        row(f"({near})", "", on_device),
    ]
    times = (key.replace("_", " ").capitalize() for key in (*keys, "latency_ms"))
    yield from table(("Cut after", "Sends", *times, f"{unit.capitalize()}s/s", ""), rows)
    size = comparison["batch_size"]
    each = f"a batch of {size:,}" if size > 1 and unit == "sample" else f"one {unit}"
    sizes = "" if each == f"one {unit}" else f" Sizes are for one {unit}."
    yield f"For {each}, {comparison['basis']}.{sizes}"
    if unit == "token":
        yield "Tokens/s are over all streams."
    if sent:
        known = "measured on the samples" if sent["is_measured"] else "a typical size"
        yield f"The input is sent as {sent['form']} ({known}), and coding it is not counted."
    if (count := comparison["narrow_count"]) > len(cuts):
        yield f"These are {len(cuts)} of {plural(count, 'narrow cut')}. --most {count} gives all."
    yield comparison["advice"]["latency"]
    yield comparison["advice"]["throughput"]
    yield from (f"Note: {note}" for note in comparison["notes"])
