"""Data frames and records as input, and to_pandas."""

import pickle

import gpt2
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

PASSTHROUGH = ["flag", "key", "ratio", "kind", "time", "code", 7]


@pytest.fixture
def frame():
    columns = {
        "text": ["a cat", "the hen", "an owl", "no dog"],
        "story": ["x", "y", "x", "y"],
        "flag": [True, False, True, False],
        "key": pd.array([2**62 + 1, None, 3, 4], "Int64"),
        "ratio": np.array([0.1, np.nan, np.inf, 2], np.float32),
        "kind": pd.Categorical(["b", "a", "b", None]),
        "time": pd.to_datetime(["2020-01-01", None, "2021-02-03", "2022-03-04"], utc=True),
        "code": ["007", "", "1e3", "NA"],
        7: [[1], [2, 3], [], None],
    }
    return pd.DataFrame(columns, index=pd.Index([1, 0, 30, 20], name="trial"))


def assert_passthrough_equal(table, expected_rows):
    assert_frame_equal(table[list(map(str, PASSTHROUGH))], expected_rows[PASSTHROUGH].rename(columns=str))


def test_assigning_a_result_column_back_aligns(tiny, frame):
    table = tiny.score(frame).to_pandas()
    assert_passthrough_equal(table, frame)
    frame["logprob"] = table.logprob
    assert list(frame.logprob) == pytest.approx([tiny.score(text).logprob for text in frame.text])


@pytest.mark.parametrize(
    ("call", "positions"),
    [
        (lambda model, frame: model.score(frame, by="token"), np.repeat(range(4), [5, 7, 6, 6])),
        (lambda model, frame: model.score(frame, by="word"), np.repeat(range(4), 2)),
        (lambda model, frame: model.score(frame, group="story"), range(4)),
        (lambda model, frame: model.score(frame, group="story", shard="1/2"), [1, 3]),
        (lambda model, frame: model.score(frame, shard="0/3"), [0, 3]),
        (lambda model, frame: model.score(frame, choices=["text", "story"]), range(4)),
        (lambda model, frame: model.score(frame)[2], [2]),
        (lambda model, frame: gpt2.Results(model.score(frame)[::-2]), [3, 1]),
        (lambda model, frame: pickle.loads(pickle.dumps(model.score(frame))), range(4)),
        (lambda model, frame: model.generate(frame, max_tokens=1, samples=2), np.repeat(range(4), 2)),
        (lambda model, frame: model.activations(frame, layers=0, pool="mean"), range(4)),
        (lambda model, frame: model.activations(frame, layers=0, positions=5), [1, 2, 3]),  # Row 0 has 5 tokens.
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rows_keep_their_index_and_dtypes(tiny, frame, call, positions):
    assert_passthrough_equal(call(tiny, frame).to_pandas(), frame.iloc[list(positions)])


@pytest.mark.parametrize("index", [[5, 5, 5, 6], pd.MultiIndex.from_product([["b", "a"], [2, 1]])])
def test_duplicate_and_hierarchical_indices_are_preserved(tiny, frame, index):
    frame.index = index
    assert_passthrough_equal(tiny.score(frame).to_pandas(), frame)


def test_result_ignores_later_changes_to_the_frame(tiny, frame):
    results, expected = tiny.score(frame), frame.copy()
    frame.sort_index(inplace=True)
    assert_passthrough_equal(results.to_pandas(), expected)


def test_duplicate_column_names_are_rejected(tiny):
    with pytest.raises(gpt2.Error, match="column names must be unique"):
        tiny.score(pd.DataFrame([["a b", "c d"]], columns=["text", "text"]))


def test_records_keep_their_types(tiny):
    records = [{"text": "a b", "flag": True, "key": 2**62 + 1}, {"text": "c d", "flag": False, "code": "007"}]
    table = tiny.score(records).to_pandas()
    assert table.flag.dtype == bool
    assert (table.key[0], table.key.isna()[1], table.code[1]) == (2**62 + 1, True, "007")


def test_columns_of_a_file_keep_their_spelling(tiny, tmp_path):
    (tmp_path / "words.csv").write_text("story,word,rt\n1,The,300\n2,Hello,250\n1,dog,NA\n1,slept,007\n")
    table = tiny.score(file=tmp_path / "words.csv", field="word", group="story").to_pandas()
    assert list(table.rt) == ["300", "250", "NA", "007"]
    assert table.surprisal_bits.dtype == np.float64


def test_input_column_with_a_result_columns_name_gets_a_suffix(tiny):
    table = tiny.score([{"text": "The dog", "line": 70}]).to_pandas()
    assert (table["line"][0], table["line.1"][0]) == (1, 70)


def test_wide_table_has_the_activations(tiny):
    results = tiny.activations(["a cat", "the hen"], layers=1, pool="mean")
    actual = results.to_pandas().iloc[:, -tiny.config.neurons :]
    np.testing.assert_array_equal(actual, [result.values.ravel() for result in results])
