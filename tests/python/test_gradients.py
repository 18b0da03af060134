"""Expected values come from PyTorch's autograd (scripts/reference/check_gradients.py) and from finite differences."""

import json
from pathlib import Path

import gpt2
import numpy as np
import pytest
from tiny_model import HIDDEN_SIZE, LAYER_COUNT

GOLDEN = json.loads((Path(__file__).parents[1] / "golden/gradients.json").read_text())
TEXT = "a cat sat"
METRIC = {"target": "x", "metric": "logprob"}


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: str(case["keywords"]))
def test_gradients_match_autograd(model, case):
    for site, (norm, projection) in case["sites"].items():
        result = model.gradients(case["prompt"], site=site, **case["keywords"])
        values = result.values.ravel()
        assert result.values.shape == model.activations(case["prompt"], site=site).values.shape
        assert result.value == pytest.approx(case["value"], abs=1e-3)
        assert [np.linalg.norm(values), values @ np.cos(np.arange(values.size))] == pytest.approx(
            [norm, projection], abs=1e-3 * norm
        ), site


def set_first_row(values, positions):
    values[positions == 1] = 0.25


@pytest.mark.parametrize(
    "hook", [lambda values, _: None, lambda values, _: values + 1, lambda values, _: -2 * values, set_first_row]
)
def test_gradient_through_a_hook_matches_finite_differences(tiny, hook):
    direction = np.random.default_rng(0).normal(size=(len(TEXT), HIDDEN_SIZE))

    def compute_logprob(step):
        hooks = {("mlp_out", 0): lambda values, positions: values + step * direction[positions], ("resid_mid", 1): hook}
        logits = tiny.logits(TEXT, hooks=hooks)[-1].astype(float)
        return logits[ord("x")] - np.logaddexp.reduce(logits)

    result = tiny.gradients(TEXT, site="mlp_out", layers=0, hooks={("resid_mid", 1): hook}, **METRIC)
    assert result.value == pytest.approx(compute_logprob(0), abs=1e-5)
    expected = (compute_logprob(2e-3) - compute_logprob(-2e-3)) / 4e-3
    assert (result.values[:, 0] * direction).sum() == pytest.approx(expected, abs=2e-3, rel=2e-3)


@pytest.mark.parametrize("hook", [lambda values, _: np.maximum(values, 0), lambda values, _: values[:, ::-1]])
def test_other_hooks_are_rejected_only_after_the_site(tiny, hook):
    hooks = {("mlp_out", 1): hook}
    with pytest.raises(gpt2.Error, match="mlp_out of layer 1 cannot be differentiated"):
        tiny.gradients(TEXT, hooks=hooks, **METRIC)
    assert tiny.gradients(TEXT, site="mlp_out", layers="1-2", hooks=hooks, **METRIC).values.any()


def test_batch_and_layer_selection_are_bit_exact(tiny):
    texts = [TEXT * count for count in range(1, 7)] * 2
    results = tiny.gradients(texts, layers=[1, 2], **METRIC)
    for text, result in zip(texts, results, strict=True):
        assert np.array_equal(result.values, tiny.gradients(text, **METRIC).values[:, 1:])
    assert isinstance(tiny.gradients([TEXT], **METRIC), list)
    assert len(tiny.gradients(TEXT, **METRIC).to_pandas()) == len(TEXT) * LAYER_COUNT


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({}, "requires a target"), ({"metric": "kl"}, "requires one"), ({**METRIC, "layers": 9}, "layer")],
)
def test_invalid_arguments_are_rejected(tiny, keywords, message):
    with pytest.raises(gpt2.Error, match=message):
        tiny.gradients(TEXT, **keywords)
