"""Signatures, docstrings, type stubs and argument conversion."""

import inspect
import pydoc
import re
from pathlib import Path

import gpt2
import numpy as np
import pytest
from conftest import run_cli
from gpt2.stubgen import generate_stubs


def test_checked_in_stubs_are_current():
    stubs = Path(__file__).parents[2] / "src/python/gpt2/_methods.pyi"
    assert stubs.read_text() == generate_stubs(), f"run: python -m gpt2.stubgen > {stubs}"


def test_signature_has_the_defaults_of_the_cli(tiny):
    parameters = inspect.signature(tiny.generate).parameters
    assert next(iter(parameters)) == "text"
    for name in ("max_tokens", "temperature", "top_k"):
        assert parameters[name].kind == inspect.Parameter.KEYWORD_ONLY
        pattern = rf"--{name.replace('_', '-')} .*?\(default: ([\d.]+)"
        assert parameters[name].default == float(re.search(pattern, run_cli("generate", "--help"), re.DOTALL)[1])
    assert list(inspect.signature(tiny.patch).parameters)[:2] == ["text", "corrupt"]
    assert inspect.signature(gpt2.load).parameters["precision"].default == "fp32"


def test_help_describes_every_parameter():
    text = pydoc.render_doc(gpt2.Model, renderer=pydoc.plaintext)
    for name in (*gpt2._core.COMMANDS, "stream", "iter_activations"):
        method = getattr(gpt2.Model, name)
        assert f"{name}(self, " in text
        for parameter in list(inspect.signature(method).parameters)[1:]:
            assert f"\n    {parameter}: " in method.__doc__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.generate("a", max_new_tokens=3), "did you mean 'max_tokens'"),
        (lambda model: model.generate("a", json=None), "unexpected keyword argument 'json'"),
        (lambda model: model.generate("a", 3), "at most 1 positional"),
        (lambda model: model.generate("a", text="b"), "multiple values for argument 'text'"),
        (lambda model: model.patch("a", hooks={}), "unexpected keyword argument 'hooks'"),
        (lambda model: gpt2.load(temperature=1), "unexpected keyword argument 'temperature'"),
    ],
)
def test_call_that_does_not_match_the_signature_raises_type_error(tiny, call, message):
    with pytest.raises(TypeError, match=message):
        call(tiny)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.activations("a", layers=12), "layer index 12"),
        (lambda model: model.activations("a", layers=1.5), "layers must be"),
        (lambda model: model.activations("a", layers=[]), "layer"),
        (lambda model: model.activations("a", site="mlp"), "site must be one of"),
        (lambda model: model.generate("a", max_tokens=-1), "max_tokens must be an integer"),
        (lambda model: model.generate("a", max_tokens=True), "max_tokens must be int"),
        (lambda model: model.generate("a", stop=13), "stop must be str"),
        (lambda model: model.generate("a", ignore_eos="no"), "ignore_eos must be bool"),
        (lambda model: model.score(["a b", None]), "document 2"),
        (lambda model: model.score([{"text": "a b"}, "c d"]), "record 2"),
        (lambda model: model.score([97, 60000]), "60000"),
        (lambda model: model.score(ids=["a b"]), "ids must be"),
        (lambda model: model.score(b"a b"), "must be a string, token ids"),
        (lambda model: model.score("a \ud800"), "not valid Unicode"),
        (lambda model: model.score([{"sentence": "a b"}]), "sentence"),
        (lambda model: model.score([{"text": "a b"}], table=True), "format"),
        (lambda model: model.score(["a b"], jsonl=True), "format"),
        (lambda model: model.score(), "no input"),
        (lambda model: model.score("a b", scale={5.10: 2}), "must be a string such as"),
        (lambda model: model.score("a b", ablate=[1.10]), "ablate must be str"),
        (lambda model: model.score(["a b"], context_tokens=[4]), "text 1: .*context"),
        (lambda model: model.score("a b", ablate_mean="mlp.1"), "requires reference or atlas"),
        (lambda model: model.score("a", choices=["b", "c"], prefix="d"), "text or prefix, but not both"),
        (lambda model: model.scan("corpus.txt"), "looks like a file name"),
        (lambda model: model.patch(["a b", "a c"], ["a d"], target="e"), "corrupt"),
    ],
)
def test_invalid_argument_raises_an_error_that_names_it(tiny, call, message):
    with pytest.raises(gpt2.Error, match=message):
        call(tiny)


def test_numpy_values_and_iterables_are_accepted(tiny):
    expected = tiny.activations([97, 98, 99], layers="0,2", top=2, scale="1.5=0.5", bos=True).values
    options = {"layers": np.array([2, 0]), "top": np.int64(2), "scale": {"1.5": np.float32(0.5)}, "bos": np.True_}
    np.testing.assert_array_equal(tiny.activations(np.array([97, 98, 99]), **options).values, expected)
    [result] = tiny.activations(iter([(97, 98, 99)]), **{**options, "layers": range(0, 3, 2)})
    np.testing.assert_array_equal(result.values, expected)


def test_interventions_apply_in_keyword_order(tiny):
    def get_activation(**interventions):
        return tiny.activations("a", layers=1, neurons=5, **interventions).values.item()

    assert get_activation(set={"1.5": 3}, scale={"1.5": 2}) == 6
    assert get_activation(scale={"1.5": 2}, set={"1.5": 3}) == 3


def test_false_sets_a_negative_flag(tiny):
    assert len(tiny.tokenize("<|endoftext|>", special=True).ids) == 1
    assert len(tiny.tokenize("<|endoftext|>", special=False).ids) == len("<|endoftext|>")
    assert [len(tiny.score("a b", by="word", bos=bos).ids) for bos in (None, False)] == [4, 3]


def test_literal_choices_take_their_context_from_text_or_prefix(tiny):
    def get_logprobs(*args, **kwargs):
        return [choice.logprob for choice in tiny.score(*args, choices=["b, c", "d"], **kwargs).choices]

    assert get_logprobs(prefix="a") == get_logprobs("a") != get_logprobs()
    assert tiny.score("a", choices=["b, c", "d"], answer=1).correct


def test_progress_counts_the_documents(tiny):
    calls = []
    tiny.score(["a b", "c d", "e f"], progress=lambda done, total: calls.append((done, total)))
    assert calls == [(1, 3), (2, 3), (3, 3)]


def test_empty_batch_gives_an_empty_list(tiny):
    assert tiny.score([]) == []
