"""A fork server imports this before TensorFlow, which reads the setting only then.

By itself, TensorFlow uses oneDNN only on processors with instructions for neural networks. With
AVX2 alone, it still trains convolutions in a quarter less time.
"""

import os
import platform

if platform.machine() == "x86_64":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
