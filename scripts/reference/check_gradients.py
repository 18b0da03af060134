"""Compares `model.gradients` with PyTorch's autograd at every site. Needs the gpt2 module.

`--golden tests/golden/gradients.json` also writes the tests' expected values.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gpt2
import numpy as np
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

PROMPT = "The Eiffel Tower is in the city of"
TOLERANCE = 1e-3
BLOCK_SITES = "resid_pre attn_norm q k v attn_pattern z attn_out resid_mid mlp_norm mlp_pre mlp_post mlp_out resid_post"
# The keywords of `gradients`. The intervention halves mlp_out of layer 4.
CASES: list[dict[str, Any]] = [
    {"target": [" Paris"], "metric": "logit"},
    {"target": [" Paris"], "versus": [" London"], "metric": "prob"},
    {"target": [" New York City", " Rome"], "versus": [" London"], "metric": "logprob"},
    {"target": [" Paris"], "metric": "logprob", "scale": "mlp.4=0.5"},
    {"metric": "kl", "scale": "mlp.4=0.5"},
]
Visitor = Callable[[str, int, Any], Any]


def compute_logits(model: Any, ids: list[int], visit: Visitor) -> Any:
    """Runs transformers' modules one by one, so that `visit` sees each site."""
    core = model.transformer
    x = core.wte(torch.tensor(ids)) + core.wpe.weight[: len(ids)]
    mask = torch.full((len(ids), len(ids)), -torch.inf).triu(1)
    for layer, block in enumerate(core.h):
        x = visit("resid_pre", layer, x)
        parts = block.attn.c_attn(visit("attn_norm", layer, block.ln_1(x))).chunk(3, -1)
        q, k, v = (
            visit(site, layer, part).unflatten(-1, (model.config.n_head, -1))
            for site, part in zip("qkv", parts, strict=True)
        )
        scores = torch.einsum("qhd,khd->qhk", q, k) / q.shape[-1] ** 0.5 + mask[:, None]
        z = torch.einsum("qhk,khd->qhd", visit("attn_pattern", layer, scores.softmax(-1)), v).flatten(1)
        x = visit("resid_mid", layer, x + visit("attn_out", layer, block.attn.c_proj(visit("z", layer, z))))
        pre_activations = visit("mlp_pre", layer, block.mlp.c_fc(visit("mlp_norm", layer, block.ln_2(x))))
        update = block.mlp.c_proj(visit("mlp_post", layer, block.mlp.act(pre_activations)))
        x = visit("resid_post", layer, x + visit("mlp_out", layer, update))
    return model.lm_head(visit("final_norm", 0, core.ln_f(x)))


def compute_expected(model: Any, tokenizer: Any, case: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    """Returns the metric and its gradient by site. Each site adds a zero tensor, which all continuations share."""
    ids = tokenizer.encode(PROMPT)
    offsets: dict[tuple[str, int], Any] = {}

    def visit(site: str, layer: int, values: Any) -> Any:
        values = values * (0.5 if "scale" in case and (site, layer) == ("mlp_out", 4) else 1)
        region: Any = (slice(len(ids)), ..., slice(len(ids) if site == "attn_pattern" else None))
        values[region] += offsets.setdefault((site, layer), torch.zeros_like(values[region], requires_grad=True))
        return values

    def compute_logprob(answers: list[str]) -> Any:
        totals = []
        for answer in map(tokenizer.encode, answers):
            logprobs = compute_logits(model, ids + answer[:-1], visit)[len(ids) - 1 :].log_softmax(-1)
            totals.append(logprobs[range(len(answer)), answer].sum())
        return torch.stack(totals).logsumexp(0)

    if case["metric"] == "logit":
        logits = compute_logits(model, ids, visit)[-1]
        value = logits[tokenizer.encode(case["target"][0])[0]] - logits.mean()
    elif case["metric"] == "kl":
        reference = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1).detach()
        value = (reference.exp() * (reference - compute_logits(model, ids, visit)[-1].log_softmax(-1))).sum()
    else:
        sides = [compute_logprob(case[side]) for side in ("target", "versus") if side in case]
        sides = [side.exp() if case["metric"] == "prob" else side for side in sides]
        value = sides[0] - sum(sides[1:])
    value.backward()
    sites = [*BLOCK_SITES.split(), "final_norm"]
    return value.item(), {site: np.stack([x.grad for key, x in offsets.items() if key[0] == site], 1) for site in sites}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--golden", type=Path)
    arguments = parser.parse_args()
    reference = GPT2LMHeadModel.from_pretrained(arguments.model).eval().double().requires_grad_(False)
    tokenizer, model = AutoTokenizer.from_pretrained(arguments.model), gpt2.load(arguments.model)

    records = []
    max_error = 0.0
    for case in CASES:
        value, gradients = compute_expected(reference, tokenizer, case)
        errors = {}
        for site, expected in gradients.items():
            actual = model.gradients(PROMPT, site=site, **case)
            errors[site] = max(
                abs(actual.value - value), np.abs(actual.values - expected).max() / np.abs(expected).max()
            )
        print(f"{case}: largest error {max(errors.values()):.1e}, relative to the site's largest gradient")
        max_error = max(max_error, *errors.values())
        # The norm, and a projection that depends on every element's index.
        summaries = {site: [np.linalg.norm(x), x.ravel() @ np.cos(np.arange(x.size))] for site, x in gradients.items()}
        records.append({"prompt": PROMPT, "keywords": case, "value": value, "sites": summaries})
    if arguments.golden:
        arguments.golden.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
    sys.exit(int(max_error > TOLERANCE))


if __name__ == "__main__":
    main()
