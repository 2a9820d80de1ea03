"""Stores what a job wrote, without copying it. A folder becomes a zip."""

from dataclasses import dataclass
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.files import digest_of
from partitioner.progress import Progress
from webapp import storage
from webapp.jobs.models import Artifact, Job, Segment
from worker import zips


@dataclass(frozen=True)
class Prepared:
    """Rows that are yet to be saved, and the files that they name, by digest."""

    artifact: Artifact
    segments: list[Segment]
    files: dict[str, Path]

    def link_in(self) -> None:
        for digest, path in self.files.items():
            storage.link_in(path, digest)


def prepare(job: Job, name: str, path: Path, progress: Progress) -> Prepared:
    parts = list(zips.zip_in_parts(path, progress)) if path.is_dir() else [zips.ZipPart("", path)]
    artifact, segments, files = Artifact(job=job, name=name), [], {}
    for member, part in parts:
        digest, size = storage.digest_to_keep(part, lambda _: progress.check()), part.stat().st_size
        segments.append(Segment(artifact=artifact, member=member, sha256=digest, size=size))
        files[digest] = part
    artifact.size = sum(segment.size for segment in segments)
    if len(segments) == 1:
        artifact.sha256 = segments.pop().sha256
    else:
        artifact.sha256 = digest_of((part.path for part in parts), lambda _: progress.check())
    return Prepared(artifact, segments, files)


def unpack(artifact: Artifact, folder: Path) -> None:
    parts = [zips.ZipPart(member, storage.path_of(digest)) for member, digest in artifact.contents]
    if not all(part.path.exists() for part in parts):
        detail = f"The {artifact.name} is missing from the data folder. Run its job again."
        raise StagecutError("file_gone", detail)
    zips.unpack(parts, folder)
