"""fastembed embeds batches of many sizes and lengths."""

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import snapshot_download
from results import save

NAME = "Xenova/all-MiniLM-L6-v2"
WORDS = ["the", "kiln", "fires", "clay", "pots", "slowly", "overnight", "and", "glaze", "melts", "unevenly"]

folder = snapshot_download(NAME, allow_patterns=["*.json", "onnx/model.onnx"])
TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), 384, "onnx/model.onnx")
model, random = TextEmbedding(NAME, specific_model_path=folder), np.random.default_rng(0)
batches = [[" ".join(random.choice(WORDS, random.integers(1, 90))) for _ in range(1 + n % 6)] for n in range(30)]
save(vectors=[vector for batch in batches for vector in model.embed(batch)])
