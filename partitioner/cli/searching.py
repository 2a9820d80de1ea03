"""The options of `stagecut plan` that only its search takes."""

from partitioner.cli.plans import PlanReport, write_plan
from partitioner.execution.model import Model
from partitioner.progress import Progress
from partitioner.spec import Options, invalid


def search_and_write(model: Model, values: Options, progress: Progress) -> PlanReport:
    if machines := values.get("machines"):
        if values.get("plan_file") or values.get("cuts") or values.get("accelerator"):
            raise invalid(
                "With `machines`, Stagecut chooses the cuts. Leave out --plan, --cut and "
                "--offload, or name each stage's machine, as in --target onnxruntime,machine=NAME."
            )
        if values.get("stages") is None:
            values["stages"] = len(machines)
    if values.get("max_error") is not None:
        if values.get("stages") is None:
            raise invalid("`max_error` is for the search. Give `stages` or `machines` too.")
        if values.get("transfer") or values.get("half_transfer"):
            raise invalid("With `max_error`, Stagecut chooses the transfers. Leave out --transfer.")
    return write_plan(model, values, progress)
