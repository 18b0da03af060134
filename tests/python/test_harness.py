"""Tests the lm-evaluation-harness adapter. Expected values come from the harness's HFLM and from transformers."""

import random
from types import SimpleNamespace

import pytest

pytest.importorskip("lm_eval")

from gpt2.harness import HarnessModel
from lm_eval.api.model import CacheHook, hash_args

PROMPT = "The capital of France is"
PAIRS = [(PROMPT, " Paris"), ("Two and two make ", "four"), ("", "Dogs bark."), ("She went to the", "me park")]
SENTENCE = "The dog slept by the door."


def create_requests(*arguments):
    return [SimpleNamespace(args=args) for args in arguments]


def compute_logprobs(adapter, *pairs):
    return [logprob for logprob, _ in adapter.loglikelihood(create_requests(*pairs), disable_tqdm=True)]


def generate_text(adapter, prompt=PROMPT, **generation_kwargs):
    return adapter.generate_until(create_requests((prompt, generation_kwargs)))[0]


@pytest.fixture
def adapter(model):
    return HarnessModel(model)


@pytest.mark.parametrize(
    ("keywords", "expected", "expected_rolling"),
    [
        ({"dtype": "float32", "trust_remote_code": True}, [-3.4344, -6.0949, -22.1355, -5.5096], -32.2914),
        ({"add_bos_token": True}, [-6.4198, -5.1795, -22.1355, -5.6125], -38.3754),
        ({"max_length": 5, "batch_size": 8, "device": "cpu"}, [-3.4344, -6.0949, -22.1355, -5.5096], -32.1079),
        ({"prefix_token_id": 198}, [-3.4344, -6.0949, -22.0131, -5.5096], -32.8777),
    ],
)
def test_loglikelihood_matches_hflm(model, keywords, expected, expected_rolling):
    adapter = HarnessModel(model, **keywords)
    assert compute_logprobs(adapter, *PAIRS) == pytest.approx(expected, abs=1e-3)
    assert adapter.loglikelihood_rolling(create_requests((SENTENCE,))) == pytest.approx([expected_rolling], abs=1e-3)


def test_merged_continuation_and_whitespace_context_are_scored(adapter):
    logprobs = compute_logprobs(adapter, ("She opened the door and walked into the", "m"), (" ", "Hello"))
    assert logprobs == pytest.approx([-15.0054, -13.2934], abs=1e-3)


@pytest.mark.parametrize("continuation", ["", " a b c d"])
def test_continuation_length_is_validated(model, continuation):
    with pytest.raises(ValueError, match="a continuation must have 1 to max_length"):
        compute_logprobs(HarnessModel(model, max_length=3), (PROMPT, continuation))


@pytest.mark.parametrize("keywords", [{"dtype": "float16"}, {"max_length": 1025}, {"precision": "int8"}])
def test_inapplicable_model_keyword_is_rejected(model, keywords):
    with pytest.raises(ValueError, match=f"^{next(iter(keywords))} "):
        HarnessModel(model, **keywords)


@pytest.mark.parametrize(
    ("generation_kwargs", "expected"),
    [
        ({"max_tokens": 5}, " the capital of the French"),
        ({"max_length": 8}, " the capital of"),
        ({"max_gen_toks": 6, "num_beams": 3, "top_k": 5}, " the capital of France, and"),
        ({"max_gen_toks": 6, "num_beams": 3, "until": [" of"]}, " the capital"),
        ({"max_gen_toks": 5, "do_sample": False, "top_p": 0.5, "temperature": 0.7, "until": " of"}, " the capital"),
    ],
)
def test_generate_until_matches_hflm(adapter, generation_kwargs, expected):
    assert generate_text(adapter, **generation_kwargs) == expected


def test_min_new_tokens_suppresses_eos(adapter):
    prompt = "All rights reserved. This material may not be published, broadcast, rewritten, or redistributed."
    assert generate_text(adapter, prompt, max_gen_toks=4) == ""
    assert generate_text(adapter, prompt, max_gen_toks=4, min_new_tokens=4) == "\n\nRead or"


@pytest.mark.parametrize(
    ("generation_kwargs", "message"),
    [
        ({"max_gen_toks": 1280}, "must be less than max_length"),
        ({"max_gen_toks": 1024}, "must be less than max_length"),
        ({"max_length": 5}, r"max_length must be in \[6, 1024\]"),
        ({"num_beams": 2, "do_sample": True}, "cannot be combined"),
    ],
)
def test_invalid_generation_kwargs_are_rejected(adapter, generation_kwargs, message):
    with pytest.raises(ValueError, match=message):
        generate_text(adapter, **generation_kwargs)


def test_sampling_follows_the_harness_seed(adapter):
    def sample_twice(seed):
        random.seed(seed)
        return adapter.generate_until(create_requests(*[(PROMPT, {"do_sample": True, "max_gen_toks": 6})] * 2))

    texts = sample_twice(0)
    assert texts[0] != texts[1]
    assert sample_twice(0) == texts
    assert sample_twice(1) != texts


def test_each_response_is_added_to_the_cache(adapter):
    cache = {}
    adapter.set_cache_hook(CacheHook(SimpleNamespace(dbdict=cache)))
    requests = {
        "loglikelihood": PAIRS[0],
        "loglikelihood_rolling": ("Hi",),
        "generate_until": ("Hi", {"max_tokens": 1}),
    }
    expected = {
        hash_args(method, args): getattr(adapter, method)(create_requests(args))[0] for method, args in requests.items()
    }
    assert cache == expected
