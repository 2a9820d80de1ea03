"""A partition's bundle as one download for each machine."""

import json
from collections.abc import AsyncIterator
from typing import Any

from asgiref.sync import sync_to_async
from django.http import QueryDict, StreamingHttpResponse
from django.urls import reverse
from django.utils.http import content_disposition_header
from rest_framework.exceptions import NotFound
from typing_extensions import TypedDict

from partitioner.errors import StagecutError, require_version
from partitioner.execution.bundle.manifest import BUNDLE_VERSION, MANIFEST_NAME
from partitioner.execution.shipping import Part, Shipment, parts_of, shipments
from partitioner.operations.ship import Network
from partitioner.runtime.serving.cli import FIRST_PORT
from partitioner.runtime.serving.settings import TOKEN_VARIABLE
from webapp import storage
from webapp.jobs.models import BUNDLE_NAME, Job
from webapp.jobs.repacking import Repacked, open_stored

# The servers' secret never passes through here. Left unset, it is refused there.
_TOKEN = f'"${TOKEN_VARIABLE}"'


class MachineDownload(Shipment):
    url: str
    size: int


class MachineDownloads(TypedDict):
    machines: list[MachineDownload]


class Downloads:
    def __init__(self, job: Job) -> None:
        if (bundle := job.artifacts.filter(name=BUNDLE_NAME).first()) is None:
            raise StagecutError(
                "wrong_state",
                "Only a partition that has succeeded, and still has its download, has one for "
                "each machine. Run a partition first.",
            )
        try:
            self._stored = open_stored([storage.path_of(digest) for _, digest in bundle.contents])
        except FileNotFoundError:
            detail = "The file is missing from the data folder. Run the job again."
            raise NotFound(detail, "file_gone") from None
        manifest = json.loads(self._stored.read(MANIFEST_NAME))
        require_version("bundle", manifest["version"], BUNDLE_VERSION)
        self._job, self._parts, self._names = job, parts_of(manifest), self._stored.namelist()

    def _packed(self, part: Part) -> Repacked:
        return Repacked(self._stored, part.own_files(self._names), part.added_files())

    def listed(self, query: QueryDict) -> MachineDownloads:
        port: Any = query.get("port") or FIRST_PORT
        network = Network(addresses=query.getlist("address"), port=port)
        found = shipments(self._parts, self._names, network.addresses, network.port, _TOKEN)
        return {
            "machines": [
                {
                    **shipment,
                    "url": reverse("job-download", args=[self._job.pk, part.number]),
                    "size": self._packed(part).size,
                }
                for part, shipment in zip(self._parts, found, strict=True)
            ]
        }

    def send(self, number: int) -> StreamingHttpResponse:
        if not 1 <= number <= len(self._parts):
            raise NotFound(f"This partition has machines 1 to {len(self._parts)}.")
        packed = self._packed(part := self._parts[number - 1])

        async def chunks() -> AsyncIterator[bytes]:
            pieces = iter(packed)
            take = sync_to_async(lambda: next(pieces, b""), thread_sensitive=False)
            while chunk := await take():
                yield chunk

        name = self._job.file_name(f"{part.name}.zip")
        headers = {
            "Content-Length": str(packed.size),
            "Cache-Control": "private, no-cache",
            "Content-Disposition": content_disposition_header(True, name) or "",
        }
        return StreamingHttpResponse(chunks(), content_type="application/zip", headers=headers)
