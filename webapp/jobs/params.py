from typing import Any

from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan
from webapp.api.owned import StrictSerializer


class JobParams(StrictSerializer):
    def check(self, graph: Graph, plan: Plan, params: dict[str, Any]) -> None:
        """Raise a StagecutError for what is sure to fail, and fill in defaults from the plan."""
        raise NotImplementedError
