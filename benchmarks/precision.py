"""What a reduced precision costs: python benchmarks/precision.py DATA MODEL [PRECISION ...]

Each line has the mean KL divergence of the next token's distribution from float32's, and the
perplexity, over 100 real texts. CTranslate2's int8 is measured beside ours.
"""

import json
import sys
import tempfile

import ctranslate2
import numpy as np
import torch

import mctg
from mctg.lm.backbone import Backbone
from mctg.lm.cpu import kernels
from mctg.lm.models import quiet_transformers


@torch.no_grad()
def ours(backbone: Backbone, texts: list[list[int]], precision: str) -> torch.Tensor:
    """[position, token]: log-probabilities."""
    with backbone.decoding(precision):
        output, mask = backbone.read(backbone.no_prefix(len(texts)), [t[:-1] for t in texts])
        return backbone.logits(output.last_hidden_state[mask]).log_softmax(1)


def peers(backbone: Backbone, texts: list[list[int]], precision: str) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as folder, quiet_transformers():
        ctranslate2.converters.TransformersConverter(backbone.ref.name).convert(folder, force=True)
        peer = ctranslate2.Generator(folder, compute_type=precision, intra_threads=1)
    logits = [np.array(peer.forward_batch([[backbone.start, *text[:-1]]]))[0] for text in texts]
    return torch.from_numpy(np.concatenate(logits)).log_softmax(1)


def main(data: str, name: str, *precisions: str) -> None:
    backbone, texts = Backbone(name, "cpu"), mctg.load(data).corpus.texts
    tokens = backbone.encode(texts[:: len(texts) // 100][:100], 64)
    targets = torch.tensor([token for text in tokens for token in text])
    exact = ours(backbone, tokens, "float32")

    def report(engine: str, precision: str, found: torch.Tensor) -> None:
        if precision == "int8" and not kernels.HAS_VNNI:
            precision = "int8 without VNNI"
        kl = (exact.exp() * (exact - found)).sum(1).mean().item()
        perplexity = torch.nn.functional.nll_loss(found, targets).exp().item()
        line = {"model": name, "engine": engine, "precision": precision, "kl": round(kl, 5)}
        print(json.dumps(line | {"perplexity": round(perplexity, 2)}), flush=True)

    for precision in precisions or ("bfloat16", "int8"):
        report("mctg", precision, ours(backbone, tokens, precision))
        if precision == "int8":
            report("CTranslate2", precision, peers(backbone, tokens, precision))


if __name__ == "__main__":
    main(*sys.argv[1:])
