"""Hooks, weights and the lifetime of arrays."""

import gc

import gpt2
import numpy as np
import pytest
from tiny_model import LAYER_COUNT

TEXT = "The dog slept"


def test_hook_matches_the_equivalent_intervention(tiny):
    def halve_neuron(values, positions):
        values[:, 5] *= 0.5

    actual = tiny.logits(TEXT, hooks={("mlp_post", 1): halve_neuron})
    np.testing.assert_array_equal(actual, tiny.logits(TEXT, scale={"1.5": 0.5}))
    assert not np.array_equal(actual, tiny.logits(TEXT))


def test_hook_on_attn_pattern_is_applied(tiny):
    actual = tiny.logits(TEXT, hooks={("attn_pattern", 1): lambda values, _: values * 0})
    np.testing.assert_array_equal(actual, tiny.logits(TEXT, ablate=["head.1.0", "head.1.1"]))


def test_hook_after_the_last_dumped_layer_is_called_or_rejected(tiny):
    calls = []
    hooks = {("mlp_post", LAYER_COUNT - 1): lambda *_: calls.append(1)}
    for call in (
        lambda: tiny.activations(TEXT, layers=0, hooks=hooks),
        lambda: tiny.contrast(["a b", "c d"], ["e f", "g h"], layers=0, hooks=hooks),
    ):
        calls.clear()
        try:
            call()
        except gpt2.Error as error:
            assert "hook" in str(error)
        else:
            assert calls


def test_hook_outside_a_sublayer_is_rejected(tiny):
    with pytest.raises(gpt2.Error, match="hook"):
        tiny.sublayer("mlp.1", np.ones((2, tiny.config.width)), hooks={("z", 1): lambda *_: None})


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({("mlp_post", LAYER_COUNT): print}, "layer index 3"),
        ({("mlp", 0): print}, "site must be one of"),
        ({("mlp_post", 0): 5}, "to a function"),
        ({("mlp_post", 0): lambda values, _: values[:, :5]}, "array of shape"),
        ({("mlp_post", 0): lambda *_: "text"}, "array of numbers"),
    ],
)
def test_invalid_hook_is_rejected(tiny, hooks, message):
    with pytest.raises(gpt2.Error, match=message):
        tiny.logits("a", hooks=hooks)


def test_hook_cannot_call_its_own_model(tiny):
    with pytest.raises(gpt2.Error, match="load a second one"):
        tiny.logits("a", hooks={("mlp_post", 0): lambda *_: tiny.logits("b")})


@pytest.mark.parametrize("exception_type", [ValueError, KeyboardInterrupt])
def test_model_is_usable_after_an_exception_in_a_hook(tiny, exception_type):
    def raise_at_position_9(values, positions):
        if positions[-1] == 9:
            raise exception_type

    options = {"max_tokens": 8, "seed": 1, "ignore_eos": True}
    expected = tiny.generate("The dog", **options).text
    with pytest.raises(exception_type):
        tiny.generate("The dog", hooks={("mlp_out", 1): raise_at_position_9}, **options)
    assert tiny.generate("The dog", **options).text == expected


def test_logits_are_the_final_norm_times_the_embedding(tiny):
    hidden = tiny.activations(TEXT, site="final_norm").values[:, 0]
    np.testing.assert_allclose(tiny.logits(TEXT), hidden @ tiny.weight("wte.weight").T, atol=1e-5)


def test_weights_are_read_only(tiny):
    with pytest.raises(ValueError, match="read-only"):
        tiny.weight("wte.weight")[0] = 0


def test_arrays_outlive_their_call_and_their_model(tiny_path):
    model, captured = gpt2.load(tiny_path), []
    values = model.activations(TEXT, layers=1, hooks={("mlp_post", 1): lambda rows, _: captured.append(rows)}).values
    assert not values.flags.owndata
    expected = values.copy()
    model.activations("Another text")
    del model
    gc.collect()
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(captured[0], expected[:, 0])
