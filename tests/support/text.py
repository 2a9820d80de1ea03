"""A tiny sentiment model with a tokenizer, laid out as a checkpoint's export."""

import json

import numpy as np

from partitioner.formats.tokenizer_files import word_pieces
from tests.support.onnx_models import onnx_file

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "##s"]
GRAPH = """
g (int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask)
  => (float[batch, 2] logits) {
    looked_up = Gather(table, input_ids)
    mask = Cast<to = 1>(attention_mask)
    weights = Unsqueeze(mask, last)
    kept = Mul(looked_up, weights)
    logits = ReduceSum<keepdims = 0>(kept, time)
}"""


def text_model(folder):
    """'good' and 'bad' each add 1 to their class. Padding would add 5, but for its mask."""
    folder.mkdir(exist_ok=True)
    table = np.zeros((len(WORDS), 2), "float32")
    table[0, 0], table[4, 1], table[5, 0] = 5, 1, 1
    onnx_file(folder, GRAPH, table=table, last=np.int64([2]), time=np.int64([1]))
    (folder / "tokenizer.json").write_text(word_pieces(WORDS).tokenizer)
    config = {"model_type": "bert", "id2label": {"0": "negative", "1": "<b>positive</b>"}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
