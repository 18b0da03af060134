"""Model.stream and the on_text callback."""

import gpt2
import pytest

UNBOUNDED = {"max_tokens": 100_000_000, "ignore_eos": True, "seed": 2}


def test_pieces_join_to_the_generated_text(tiny):
    options = {"max_tokens": 20, "ignore_eos": True, "seed": 2}
    observed = []
    expected = tiny.generate("The dog", on_text=observed.append, **options).text
    pieces = list(tiny.stream("The dog", **options))
    assert len(pieces) > 1
    assert "".join(pieces) == "".join(observed) == expected


def test_suspended_stream_does_no_work_and_blocks_no_call(tiny):
    expected = tiny.generate("A cat", max_tokens=40, seed=1).text
    forward_passes = []
    stream = tiny.stream("The dog", hooks={("mlp_out", 0): lambda *_: forward_passes.append(1)}, **UNBOUNDED)
    next(stream)
    pass_count = len(forward_passes)
    assert tiny.generate("A cat", max_tokens=40, seed=1).text == expected
    assert len(forward_passes) == pass_count
    stream.close()
    assert len(forward_passes) == pass_count


def test_streams_interleave_with_each_other_and_with_calls(tiny):
    options = {"max_tokens": 20, "ignore_eos": True, "seed": 3}
    prompts = ["The dog", "A cat"]
    streams = [tiny.stream(prompt, **options) for prompt in prompts]
    expected_logprob = tiny.score("Hello").logprob
    texts = ["", ""]
    for _ in range(options["max_tokens"] + 1):
        for index, stream in enumerate(streams):
            texts[index] += next(stream, "")
            assert tiny.score("Hello").logprob == expected_logprob
    assert texts == [tiny.generate(prompt, **options).text for prompt in prompts]


def test_exception_in_the_producer_reaches_the_consumer(tiny):
    def raise_error(values, positions):
        raise ValueError("from the hook")

    with pytest.raises(ValueError, match="from the hook"):
        list(tiny.stream("The dog", hooks={"mlp_out": raise_error}))


@pytest.mark.parametrize("arguments", [{"text": ["a", "b"]}, {"text": "a", "samples": 2}])
def test_stream_rejects_a_batch(tiny, arguments):
    with pytest.raises(gpt2.Error, match="one prompt and one sample"):
        list(tiny.stream(**arguments))


def test_stream_rejects_on_text(tiny):
    with pytest.raises(TypeError, match="unexpected keyword argument 'on_text'"):
        tiny.stream("a", on_text=print)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, **options: model.generate("The dog", max_tokens=80, **options),
        lambda model, **options: list(model.stream("The dog", max_tokens=80, **options)),
        lambda model, **options: model.activations("The dog", generate=80, **options),
    ],
    ids=["generate", "stream", "activations"],
)
def test_context_shift_is_reported(tiny, call):
    with pytest.warns(UserWarning, match="context"):
        call(tiny, ignore_eos=True, seed=1)
