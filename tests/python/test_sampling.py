"""logit_bias, logits_processor and predict."""

import threading

import gpt2
import numpy as np
import pytest

OPTIONS = {"max_tokens": 10, "seed": 1, "ignore_eos": True}


def force_next_byte(ids, logits):
    logits[np.arange(len(logits)) != ids[-1] + 1] = -np.inf


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 0, "top_p": 0.5}, {"beams": 3}])
def test_processor_edits_in_place_or_returns_logits(tiny, options):
    def return_extremes(ids, logits):
        limits = np.finfo(np.float32)
        return [limits.max if index == ids[-1] + 1 else limits.min for index in range(len(logits))]

    for processor in (force_next_byte, return_extremes):
        results = tiny.generate(["a", "0A"], max_tokens=4, logits_processor=processor, **options)
        assert [result.text for result in results] == ["bcde", "BCDE"]


@pytest.mark.parametrize("method", ["generate", "stream"])
def test_processor_gets_each_step_on_the_calling_thread_and_may_use_the_model(tiny, method):
    calls = []

    def record_call(ids, logits):
        calls.append((threading.get_ident(), ids.tolist()))
        np.testing.assert_array_equal(logits, tiny.logits(ids)[-1])

    expected = tiny.generate("abab", **OPTIONS)
    result = getattr(tiny, method)("abab", logits_processor=record_call, **OPTIONS)
    assert ("".join(result) if method == "stream" else result.text) == expected.text
    assert calls == [(threading.get_ident(), [*b"abab", *expected.ids[:step]]) for step in range(10)]


def test_processor_applies_to_samples_and_to_activations(tiny):
    results = tiny.generate("a", max_tokens=2, samples=2, logits_processor=force_next_byte)
    assert [result.text for result in results] == ["bc", "bc"]
    assert tiny.activations("a", generate=2, logits_processor=force_next_byte).tokens == ["a", "b", "c"]


@pytest.mark.parametrize("method", ["generate", "stream"])
@pytest.mark.parametrize(
    ("processor", "error", "message"),
    [
        (lambda ids, _: 1 / (len(ids) - 3) and None, ZeroDivisionError, "division"),
        (lambda _, logits: logits * np.nan, gpt2.Error, "token id 0 to -?nan"),
        (lambda _, logits: logits - np.inf, gpt2.Error, "every logit is -inf"),
        (lambda _, logits: logits[1:], gpt2.Error, r"array of shape \(258,\)"),
        (lambda *_: "text", gpt2.Error, "array of numbers"),
        (3, gpt2.Error, "must be a function"),
    ],
)
def test_processor_error_leaves_the_model_usable(tiny, method, processor, error, message):
    expected = tiny.generate("a", **OPTIONS).text
    with pytest.raises(error, match=message):
        list(getattr(tiny, method)("a", logits_processor=processor, **OPTIONS))
    assert tiny.generate("a", **OPTIONS).text == expected


@pytest.mark.parametrize(
    ("logit_bias", "message"),
    [
        ({258: 1}, "from 0 to 257, not 258"),
        ({-1: 1}, "from 0 to 257, not -1"),
        ({1: 101}, "from -100 to 100"),
        ({1: np.nan}, "finite number"),
        ({"a": 1}, "must be a token id"),
        ({1.0: 1}, "must be a token id"),
        ({1: 1, "1": 2}, "more than once"),
        ("1", "must be a token id and a finite number"),
    ],
)
def test_invalid_logit_bias_is_rejected(tiny, logit_bias, message):
    with pytest.raises(gpt2.Error, match=message):
        tiny.generate("a", logit_bias=logit_bias)


def test_predict_ranks_the_logits_of_a_long_document(tiny):
    text = "a cat sat on a mat. " * 8
    options = {"hooks": {("mlp_post", 1): lambda values, _: values * 3}, "window": 20, "stride": 7}
    logits = tiny.logits(text, **options)[[0, 50, -1]]
    expected_ids = np.argsort(-logits)[:, :2]
    expected = np.take_along_axis(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), expected_ids, axis=1)
    result = tiny.predict(text, positions=[0, 50, -1], top=2, **options)
    np.testing.assert_array_equal(result.ids, expected_ids)
    np.testing.assert_allclose(result.logprobs, expected, atol=1e-5)
    table = result.to_pandas()
    assert list(table) == ["line", "position", "rank", "id", "token", "probability", "logprob"]
    assert table["position"].tolist() == [0, 0, 50, 50, 159, 159]
    assert table["rank"].tolist() == [1, 2] * 3
    assert table["id"].tolist() == expected_ids.ravel().tolist()
    np.testing.assert_allclose(table["probability"], np.exp(expected.ravel()), rtol=1e-4)


def test_predict_skips_a_missing_position_only_in_a_batch(tiny):
    with pytest.warns(UserWarning, match="no token at the selected positions"):
        results = tiny.predict(["a", "abc"], positions=2)
    assert [result.ids.shape for result in results] == [(0, 10), (1, 10)]
    assert results.to_pandas()["line"].tolist() == [2] * 10
    with pytest.raises(gpt2.Error, match="out of range"):
        tiny.predict("a", positions=2)
