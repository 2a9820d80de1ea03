"""Tiny seeded checkpoints of transformers, and a small Hub on loopback that serves them.

Its fixtures are known to all tests. torch is imported only once a checkpoint is made.
"""

import functools
import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

import partitioner
from partitioner.execution import conversion

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a", "very", "##s"]
SENTENCES = ["A very good film", "Bad films", "film"]
CLASSES = ["negative", "neutral", "<b>positive</b>"]
_NAMED = {"id2label": dict(enumerate(CLASSES))}
# Larger weights than usual, so that a lost mask or bias shows in the outputs.
_SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "initializer_range": 0.3,
}
_TEXT = {**_SMALL, "vocab_size": len(WORDS), "max_position_embeddings": 40}


def seeded(class_name, **settings):
    import torch
    import transformers

    torch.manual_seed(0)
    model_class = getattr(transformers, class_name)
    return model_class(model_class.config_class(**settings)).eval()


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def _write_vocabulary(folder):
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"})


def text_classifier(folder, **saving):
    """With only a vocab.txt, as older checkpoints have."""
    seeded("BertForSequenceClassification", **_TEXT, **_NAMED).save_pretrained(folder, **saving)
    _write_vocabulary(folder)


def sentence_encoder(folder):
    """In shards of bfloat16, and saved with a head that sentence-transformers does not use."""
    import torch

    model = seeded("BertForMaskedLM", **_TEXT).to(torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="4KB")
    _write_vocabulary(folder)
    steps = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [{"type": f"sentence_transformers.models.{s}", "path": steps[s]} for s in steps]
    write_json(folder / "modules.json", modules)
    pooling = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
    write_json(folder / "1_Pooling/config.json", pooling)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 20})


def vision_transformer(folder):
    model = seeded("ViTForImageClassification", **_SMALL, **_NAMED, image_size=16, patch_size=8)
    model.save_pretrained(folder)
    write_json(folder / "preprocessor_config.json", {"size": 16})


def resnet(folder):
    sizes = {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 1]}
    seeded("ResNetForImageClassification", **sizes, **_NAMED).save_pretrained(folder)
    older = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "resample": 3}
    write_json(folder / "preprocessor_config.json", older)


def t5(folder):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    model = seeded("T5ForConditionalGeneration", **sizes, vocab_size=len(WORDS))
    model.save_pretrained(folder)
    _write_vocabulary(folder)


def whisper(folder):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    settings = {f"{side}_{key}": sizes[key] for side in ("encoder", "decoder") for key in sizes}
    settings |= {f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")}
    settings |= {"d_model": 16, "num_mel_bins": 8, "max_source_positions": 10}
    model = seeded("WhisperForConditionalGeneration", **settings, vocab_size=len(WORDS))
    model.save_pretrained(folder)
    _write_vocabulary(folder)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder that a maker writes, made once. Copy it before changing it."""

    @functools.cache
    def made(maker):
        folder = tmp_path_factory.mktemp("checkpoint") / maker.__name__
        maker(folder)
        return folder

    return made


@pytest.fixture(scope="session")
def converted(checkpoint):
    """That folder as a model. Each conversion takes several seconds to start."""
    return functools.cache(lambda maker: partitioner.load(checkpoint(maker)))


@pytest.fixture
def here(monkeypatch):
    """Converts in this process, which has imported torch already."""
    from partitioner.formats.checkpoints import converting

    def convert(progress, label, task, **limits):
        converting.convert(progress, *task._args)

    monkeypatch.setattr(conversion, "call", convert)


@dataclass(frozen=True)
class _Commit:
    files: dict
    gated: bool
    private: bool
    sizes: dict

    @property
    def sha(self):
        return hashlib.sha1(repr(self.files).encode()).hexdigest()


class MockHub(ThreadingHTTPServer):
    """Answers with the Hub's statuses and headers. `requests` has each as (method, path, headers).

    While `flowing` is cleared, a download of weights stops halfway, and `stalled` is set.
    """

    TOKEN = "hf_theOperatorsSecret"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repos, self.requests = {}, []
        self.flowing, self.stalled = threading.Event(), threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that is cancelled hangs up."""

    def environment(self, home):
        """What points a process at it, with `home` for its cache."""
        endpoint = f"http://127.0.0.1:{self.server_port}"
        places = {"HF_HOME": str(home), "HF_HUB_CACHE": f"{home}/hub"}
        return {"HF_ENDPOINT": endpoint, **places, "HF_TOKEN": "", "HF_HUB_OFFLINE": "0"}

    def add(self, repo, files, *, gated=False, private=False, sizes=None, branch="main"):
        """`files` are a folder, or contents by name. `sizes` are claimed. Returns the commit."""
        if not isinstance(files, dict):
            paths = sorted(path for path in files.rglob("*") if path.is_file())
            files = {str(path.relative_to(files)): path.read_bytes() for path in paths}
        commit = _Commit(files, gated, private, sizes or {})
        self.repos.setdefault(repo, {}).update({branch: commit, commit.sha: commit})
        return commit.sha

    @property
    def downloads(self):
        gets = (path for method, path, _ in self.requests if method == "GET")
        return [path.split("/", 5)[5] for path in gets if "/resolve/" in path]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((self.command, unquote(path), dict(self.headers)))
        parts = list(map(unquote, path.removeprefix("/api/models").strip("/").split("/")))
        repo, revision, file = "/".join(parts[:2]), (parts[3:] or ["main"])[0], "/".join(parts[4:])
        is_allowed = self.headers.get("Authorization") == f"Bearer {hub.TOKEN}"
        commit = hub.repos.get(repo, {}).get(revision)
        if repo not in hub.repos or (commit and commit.private and not is_allowed):
            return self._refuse(401, "RepoNotFound")
        if commit is None:
            return self._refuse(404, "RevisionNotFound")
        if path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in commit.files]
            return self._send(json.dumps({"id": repo, "sha": commit.sha, "siblings": siblings}))
        if commit.gated and not is_allowed:
            return self._refuse(401, "GatedRepo")
        if file not in commit.files:
            return self._refuse(404, "EntryNotFound")
        return self._send(commit.files[file], commit, file)

    do_HEAD = do_GET

    def _refuse(self, status, code):
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _send(self, content, commit=None, file=""):
        content = content.encode() if isinstance(content, str) else content
        self.send_response(200)
        if commit:
            self.send_header("X-Repo-Commit", commit.sha)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("X-Linked-Size", str(commit.sizes.get(file, len(content))))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            half = len(content) // 2
            self.wfile.write(content[:half])
            if file.endswith((".onnx", ".safetensors")) and not self.server.flowing.is_set():
                self.server.stalled.set()
                self.server.flowing.wait()
            self.wfile.write(content[half:])


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    """This process fetches from it, into an empty cache."""
    with MockHub() as hub:
        for name, value in hub.environment(tmp_path / "hf").items():
            monkeypatch.setenv(name, value)
        yield hub


def load_from_hub(name):
    """Skips the test where the Hub cannot be reached."""
    try:
        return partitioner.load(f"hf:{name}")
    except partitioner.StagecutError as error:
        if not error.code.startswith("hub_"):
            raise
        pytest.skip(error.detail)
