"""The routes of the Open Inference Protocol, for one model."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..arrays import Feeds
from . import protocol
from .desk import Desk
from .link import UnavailableError
from .meter import Meter

_VERSION = "1"
_UNSUPPORTED = ("classification", "shared_memory_region")


class Model(Protocol):
    """`inputs` and `outputs` are tensors of the manifest, by the names that callers use."""

    name: str
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]

    @property
    def problem(self) -> str | None:
        """Why it is not ready."""

    def infer(self, parameters: Mapping[str, Any], inputs: Feeds) -> tuple[dict[str, Any], Feeds]:
        """The answer's parameters and outputs. Several threads call it."""

    def status(self) -> dict[str, Any]: ...


def require_model(name: Any, served: str) -> None:
    if name != served:
        raise HTTPException(404, f"There is no model '{name}' here. This server has '{served}'.")


def inference_routes(model: Model, desk: Desk, meter: Meter) -> list[Route]:
    def require_named(request: Request) -> None:
        require_model(request.path_params.get("name", model.name), model.name)
        if request.path_params.get("version", _VERSION) != _VERSION:
            raise HTTPException(404, f"The model has only version {_VERSION}.")

    async def server(_: Request) -> Response:
        extensions = ["binary_tensor_data"]
        return JSONResponse({"name": "stagecut", "version": _VERSION, "extensions": extensions})

    async def live(_: Request) -> Response:
        return JSONResponse({"live": True})

    async def all_ready(_: Request) -> Response:
        """It takes no token, so it gives no reason."""
        return JSONResponse({"ready": not model.problem}, 503 if model.problem else 200)

    async def ready(request: Request) -> Response:
        require_named(request)
        if problem := model.problem:
            raise UnavailableError(problem)
        return JSONResponse({"name": model.name, "ready": True})

    async def listing(_: Request) -> Response:
        state = "UNAVAILABLE" if model.problem else "READY"
        return JSONResponse([{"name": model.name, "version": _VERSION, "state": state}])

    async def metadata(request: Request) -> Response:
        require_named(request)
        sides = {
            side: [protocol.described(name, tensor) for name, tensor in tensors.items()]
            for side, tensors in (("inputs", model.inputs), ("outputs", model.outputs))
        }
        about = {"name": model.name, "versions": [_VERSION], "platform": "stagecut"}
        return JSONResponse({**about, **sides})

    async def infer(request: Request) -> Response:
        require_named(request)
        work = partial(answer_to, model, request.headers.get(protocol.HEADER_LENGTH))
        with meter.request():
            body, headers = await desk.run(request, work)
        return Response(body, headers=headers)

    async def status(_: Request) -> Response:
        return JSONResponse(model.status())

    routes = [
        Route("/v2", server),
        Route("/v2/health/live", live),
        Route("/v2/health/ready", all_ready),
        Route("/v2/models", listing),
        Route("/v2/repository/index", listing, methods=["POST"]),
        Route(protocol.STATUS_PATH, status),
    ]
    for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [Route(path, metadata), Route(f"{path}/ready", ready)]
        routes.append(Route(f"{path}/infer", infer, methods=["POST"]))
    return routes


def answer_to(model: Model, header_length: str | None, body: bytes) -> tuple[bytes, dict[str, str]]:
    message, inputs = protocol.decode(body, header_length, "inputs")
    parameters = protocol.parameters_of(message)
    named = protocol.named_entries(message.get("outputs") or [], "outputs")
    asked = {name: protocol.parameters_of(entry) for name, entry in named.items()}
    for side, names, known in (("input", inputs, model.inputs), ("output", asked, model.outputs)):
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"The model has no {side} '{unknown[0]}'. It has {list(known)[:20]}.")
    if found := [key for key in _UNSUPPORTED if any(own.get(key) for own in asked.values())]:
        raise ValueError(f"`{found[0]}` is not offered here. Ask for the plain output.")
    said, outputs = model.infer(parameters, inputs)
    if lacking := [name for name in asked if name not in outputs]:
        raise ValueError(f"'{lacking[0]}' is state, and is given only if the state is fed.")
    outputs = {name: outputs[name] for name in asked} or outputs
    usual = parameters.get("binary_data_output")
    binary = [name for name in outputs if asked.get(name, {}).get("binary_data", usual)]
    reply: dict[str, Any] = {"model_name": model.name, "model_version": _VERSION}
    reply |= {"id": message["id"]} if isinstance(message.get("id"), str) else {}
    reply |= {"parameters": said} if said else {}
    return protocol.encode(reply, "outputs", outputs, binary)
