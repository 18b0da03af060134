"""Python returns the same results as the CLI, on GPT-2 small."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from conftest import PAIRS, TEXTS, run_cli

CALLS = {
    "generate 'The dog' -n 9 --seed 3 --logprobs 2 --ban ' was'": lambda model: model.generate(
        "The dog", max_tokens=9, seed=3, logprobs=2, ban=" was"
    ),
    "generate -f texts.txt --lines -n 4 --samples 2 --seed 1": lambda model: model.generate(
        TEXTS, max_tokens=4, samples=2, seed=1
    ),
    "generate 'The dog' -n 9 --seed 3 --logit-bias 373=-100 --logit-bias 11=2.5 --presence-penalty 1": lambda model: (
        model.generate("The dog", max_tokens=9, seed=3, logit_bias={373: -100, "11": 2.5}, presence_penalty=1)
    ),
    "predict -f texts.txt --lines --positions 1,last --top 3 --ablate head.9.6": lambda model: model.predict(
        TEXTS, positions=[1, -1], top=3, ablate="head.9.6"
    ),
    "params --tensors": lambda model: model.params(tensors=True),
    "tokenize 'Hello world' --bos": lambda model: model.tokenize("Hello world", bos=True),
    "detokenize 15496,995": lambda model: model.detokenize([15496, 995]),
    "score --ids 464,3290,21256": lambda model: model.score(np.array([464, 3290, 21256])),
    "score 'slept here' --prefix 'The dog' --by word --scale 3.5=2 --ablate head.9.6 --at 2-3": lambda model: (
        model.score("slept here", prefix="The dog", by="word", scale={"3.5": 2}, ablate=["head.9.6"], at=[2, 3])
    ),
    "score 'The dog slept' --ablate-mean mlp.4,head.2.1 --reference texts.txt": lambda model: model.score(
        "The dog slept", ablate_mean="mlp.4,head.2.1", reference="texts.txt"
    ),
    "score -f words.csv --field word --group story": lambda model: model.score(
        file="words.csv", field="word", group="story"
    ),
    "score -f pairs.jsonl --choices clean,corrupt --answer 0": lambda model: model.score(
        PAIRS, choices=["clean", "corrupt"], answer=0
    ),
    "activations 'The river bank' --layers 0,5 --top 3": lambda model: model.activations(
        "The river bank", layers=[0, 5], top=3
    ),
    "activations -f texts.txt --lines --site q --heads 2 --pool mean": lambda model: model.activations(
        Path("texts.txt"), lines=True, site="q", heads=2, pool="mean"
    ),
    "explain 'The dog' --target ' was'": lambda model: model.explain("The dog", target=" was", every_position=False),
    "patch -f pairs.jsonl --over heads --layers 8 --to head.9.9.q": lambda model: model.patch(
        PAIRS, over="heads", layers=8, to="head.9.9.q"
    ),
    "attribute -f pairs.jsonl --top 3": lambda model: model.attribute(file="pairs.jsonl", top=3),
    "contrast texts.txt others.txt --layers 2": lambda model: model.contrast("texts.txt", "others.txt", layers=2),
    "neuron 9.652 --atlas atlas.jsonl": lambda model: model.neuron("9.652", atlas=model.scan(TEXTS)),
    "neuron --promotes ' Paris' --layers 9": lambda model: model.neuron(promotes=" Paris", layers=9),
    "sublayer mlp.5 --rows rows.npy": lambda model: model.sublayer("mlp.5", np.load("rows.npy")),
}


def assert_equal_to_json(actual, expected):
    if isinstance(actual, np.ndarray):
        missing = np.nan if actual.dtype.kind == "f" else -1
        array = np.array(expected, dtype=object).reshape(actual.shape)
        array[np.equal(array, None)] = missing
        np.testing.assert_array_equal(actual, array.astype(actual.dtype))
    elif isinstance(actual, dict):
        assert list(actual) == list(expected)
        for key in actual:
            assert_equal_to_json(actual[key], expected[key])
    elif isinstance(actual, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_equal_to_json(actual_item, expected_item)
    elif isinstance(actual, float):
        assert np.float32(actual) == np.float32(expected) or (np.isnan(actual) and expected is None)
    else:
        assert actual == expected


@pytest.mark.parametrize("command", CALLS)
def test_result_is_bit_identical_to_the_cli(model, files, monkeypatch, command):
    monkeypatch.chdir(files)
    np.save("rows.npy", np.random.default_rng(0).normal(size=(3, 768)).astype(np.float32))
    expected = [json.loads(line) for line in run_cli(*shlex.split(command), "--json").splitlines()]
    results = CALLS[command](model)
    for result, line in zip(results if isinstance(results, list) else [results], expected, strict=True):
        for edit in [*getattr(result, "edits", []), *line.get("edits", [])]:
            edit.pop("at", None)  # It keeps the caller's spelling.
        assert_equal_to_json(result.to_dict(), line)


def test_saved_atlas_is_identical_to_the_cli(model, files, tmp_path):
    model.scan(TEXTS).save(tmp_path / "atlas.jsonl")
    assert (tmp_path / "atlas.jsonl").read_bytes() == (files / "atlas.jsonl").read_bytes()


def test_accuracy_and_standard_error(model):
    questions = [{"a": "The keys are here.", "b": "The keys is here.", "label": label} for label in (0, 0, 0, 1)]
    results = model.score(questions, choices=["a", "b"], answer="label")
    assert results.accuracy == 0.75
    assert results.standard_error == pytest.approx(np.std([1, 1, 1, 0], ddof=1) / 2)


def test_context_tokens_are_read_but_not_scored(model):
    unmasked = model.score("The dog slept on the mat")
    [masked] = model.score(["The dog slept on the mat"], context_tokens=[4])
    assert masked.logprob == pytest.approx(unmasked.logprobs[4:].sum())
    assert np.isnan(masked.logprobs[:4]).all()


def test_word_that_starts_in_the_context_has_no_score(model):
    words = model.score("The Eiffel Tower", context_tokens=2, by="word").words  # The, " E", iff, el, " Tower"
    assert [word.surprisal_bits is None for word in words] == [True, True, False]


def test_unapplied_intervention_warns_but_a_cached_one_does_not(model, recwarn):
    for _ in range(2):  # The second call reuses the edited position from the prefix cache.
        model.score("The dog slept all day", ablate="mlp.0", at=1)
    assert not recwarn
    with pytest.warns(UserWarning, match="changed nothing"):
        model.score("The dog slept", ablate="mlp.0", at=9)


def test_tied_choices_warn(model):
    with pytest.warns(UserWarning, match="equally likely"):
        assert model.score("The sky is", choices=["blue", "blue"]).best == 0


def test_attribute_patches_every_component_of_a_small_sweep(model):
    pair = {"clean": "The keys on the table", "corrupt": "The key on the table", "target": " are", "versus": " is"}
    effects = {entry.layer: entry.effect for entry in model.attribute([pair], over="mlps").top}
    assert [effects[layer] for layer in range(12)] == model.patch([pair], over="mlps").effect[:, 0].tolist()
    # The gradient underestimates layer 0, so only ranking by measured effect lists it.
    assert 0 in [entry.layer for entry in model.attribute([pair], over="mlps", top=6).top]


def test_choice_with_an_invisible_character_warns(model):
    with pytest.warns(UserWarning, match="no-break space"):
        model.score("The sky is", choices=["light\u00a0blue", "loud"])


@pytest.mark.parametrize("path", ["docs/python.md", "docs/transcoder.md", "docs/editing.md", "README.md"])
def test_documentation_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / path).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
