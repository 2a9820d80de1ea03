"""A hook for schemathesis, which tries thousands of wrong values on the largest request bodies."""

from collections import Counter

import schemathesis

ALL_UP_TO, THEN_ONE_IN = 25, 10
_seen = Counter()


@schemathesis.hook
def filter_case(context, case):
    if case.meta.phase.name != "coverage":
        return True
    _seen[operation := context.operation.label] += 1
    return _seen[operation] <= ALL_UP_TO or _seen[operation] % THEN_ONE_IN == 0
