"""A tiny language model's bundle, and what it should say."""

import contextlib

import partitioner
from tests.decoders import byte_tokenizer, greedy_tokens, write_decoder
from tests.support.site import wait_for

CUT = "layers.1.out"


def split_decoder(folder, **options):
    """Gives the folders of the model and of its bundle."""
    source = write_decoder(folder / "model", **options)
    model = partitioner.load(source)
    partitioner.split(model, partitioner.Plan.from_cuts(model, [CUT]), folder / "bundle")
    return source, folder / "bundle"


def rendered(*contents, system=None):
    """What the tiny model's template makes of a conversation that the user begins."""
    turns = [f"<s>{('user', 'assistant')[n % 2]}: {text}</s>" for n, text in enumerate(contents)]
    return (f"<s>system: {system}</s>" if system else "") + "".join(turns) + "<s>assistant: "


def expected(source, text, count):
    """The unsplit model's tokens after this text, and their text."""
    tokenizer = byte_tokenizer()
    tokens = greedy_tokens(source, tokenizer.encode(text).ids, count)
    return tokens, tokenizer.decode(tokens)


def messages(*contents):
    return [
        {"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)
    ]


@contextlib.contextmanager
def partitioned(site, client, source):
    """A finished partition. Deleting it at the end must close its bundle in the worker."""
    files = [("file", (path.name, path.read_bytes())) for path in source.iterdir()]
    model = client.create("models/", files=files, paths=[name for _, (name, _) in files])
    client.finished(model["job"])
    job = client.finished(client.start("partition", model["id"], cuts=[CUT]))
    before = set(site.model_processes())
    yield job
    assert client.delete(f"jobs/{job['id']}/").status_code == 204
    wait_for(lambda: set(site.model_processes()) <= before)
