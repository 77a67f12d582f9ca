"""What a reduced precision costs: python benchmarks/precision.py DATA MODEL [PRECISION ...]

Each line has the mean KL divergence of the next token's distribution from float32's, and the
perplexity, over 100 real texts.
"""

import json
import sys

import torch

import mctg
from mctg.lm.backbone import Backbone
from mctg.lm.cpu import kernels

if __name__ == "__main__":
    data, name, *precisions = sys.argv[1:]
    backbone, texts = Backbone(name, "cpu"), mctg.load(data).corpus.texts
    tokens = backbone.encode(texts[:: len(texts) // 100][:100], 64)
    targets = torch.tensor([token for text in tokens for token in text])

    @torch.no_grad()
    def log_probabilities(precision: str) -> torch.Tensor:
        with backbone.decoding(precision, len(tokens)):
            output, mask = backbone.read(backbone.no_prefix(len(tokens)), [t[:-1] for t in tokens])
            return backbone.logits(output.last_hidden_state[mask]).log_softmax(1)

    exact = log_probabilities("float32")
    for precision in precisions or ("float32", "bfloat16", "int8"):
        found = exact if precision == "float32" else log_probabilities(precision)
        kl = (exact.exp() * (exact - found)).sum(1).mean().item()
        perplexity = torch.nn.functional.nll_loss(found, targets).exp().item()
        if precision == "int8" and not kernels.HAS_VNNI:
            precision = "int8 without VNNI"
        line = {"kl": round(kl, 5), "perplexity": round(perplexity, 2)}
        print(json.dumps({"model": name, "precision": precision, **line}), flush=True)
