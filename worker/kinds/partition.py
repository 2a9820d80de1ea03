import zipfile

import partitioner
from partitioner.bundle.manifest import MANIFEST_NAME
from worker.context import Context, Outcome


def run(context: Context) -> Outcome:
    folder, archive = context.folder / "bundle", context.folder / "bundle.zip"
    options = dict(context.job.params)
    for name in options.keys() & {"inputs", "calibration"}:
        options[name] = context.dataset(options[name], context.job.data_options.get(name))
    with context.progress.span(0, 0.95):
        manifest = partitioner.split(
            context.model(), context.plan(), folder, progress=context.progress, **options
        )
    context.progress.update(0.95, "Packing the bundle")
    # Stored, not deflated: weights hardly compress.
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(folder.iterdir()):
            packed.write(path, path.name)
    return Outcome(manifest, {archive.name: archive, MANIFEST_NAME: folder / MANIFEST_NAME})
