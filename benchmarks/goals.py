"""A measured figure beside its goal."""


def at_least(what: str, value: float, goal: float, detail: str = "") -> None:
    _show(what, value, f"at least {goal:g}", value >= goal, detail)


def at_most(what: str, value: float, goal: float, detail: str = "") -> None:
    _show(what, value, f"at most {goal:g}", value <= goal, detail)


def _show(what: str, value: float, goal: str, met: bool, detail: str) -> None:
    print(f"  {'met   ' if met else 'MISSED'} {what}: {value:.3g} ({goal})  {detail}", flush=True)
