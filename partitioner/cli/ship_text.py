"""What to type on each machine, as text."""

from collections.abc import Iterator

from partitioner.operations import ship


def shipping_lines(result: ship.Result) -> Iterator[str]:
    """The servers come first, as they are started first."""
    first, *others = result["machines"]
    for each in (*others, first):
        number = result["machines"].index(each) + 1
        named = f" ({each['machine']})" if each["machine"] else ""
        stages = f"stage{'s' * (len(each['stages']) > 1)} {', '.join(map(str, each['stages']))}"
        yield f"Copy {each['folder']} to machine {number}{named}, for {stages}. There:"
        yield from (f"    {command}" for command in each["commands"])
    if "://MACHINE_" in first["commands"][-1]:
        yield "Put each machine's address in place of MACHINE_N, or give them as --address."
    if any(len(each["stages"]) > 1 for each in others):
        yield "Each --serve keeps running, so it takes a terminal of its own."
    if others:
        yield "For TLS, give each server --certificate and --key, and the caller https:// and --ca."
