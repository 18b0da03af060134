"""Dumps of a data set: several sites, float16, rows by word, lazy results and Arrow input. NumPy is the reference."""

import itertools
import json
import pickle
import sqlite3
import subprocess
import sys

import gpt2
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import TEXTS, run_cli, try_cli

SENTENCES = [f"{index} cats sat" + " on a mat" * (index % 9) for index in range(150)]
# Two interleaved stories, with an empty cell, and a third story.
ROWS = {
    "story": [1, 2, 1, 2, 1, 1, 3, 3],
    "word": ["The", "Unbelievable", "dog", "rain", "", "slept.", "Good", "night"],
    "rt": [310, 420, 305, 290, None, 350, 280, 295],
}
POOLS = {"last": lambda rows: rows[-1], "max": lambda rows: rows.max(0), "mean": lambda rows: rows.mean(0, np.float64)}


def load_dump(path):
    return np.load(path, mmap_mode="r"), json.loads(path.with_suffix(".npy.json").read_text())


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512", "neon"])
def test_float16_is_numpys_conversion(tiny_path, tmp_path, isa):
    try:
        model = gpt2.load(tiny_path, isa=isa)
    except gpt2.Error:
        pytest.skip(f"this CPU lacks {isa}")
    (tmp_path / "in.txt").write_text("\n".join(SENTENCES))
    options = ["--site", "mlp_post,resid_post", "--dtype", "float16", "--scale", "1.3=1e-6", "--isa", isa]
    run_cli("activations", "-m", tiny_path, "-f", tmp_path / "in.txt", "--lines", *options, "-o", tmp_path / "a.npy")
    halves = model.activations(SENTENCES, site=["mlp_post", "resid_post"], dtype=np.float16, scale={"1.3": 1e-6})
    for site, results in halves.items():
        expected = model.activations(SENTENCES, site=site, scale={"1.3": 1e-6}).values.astype(np.float16)
        array, sidecar = load_dump(tmp_path / f"a.{site}.npy")
        assert array.dtype == results.values.dtype == np.float16
        assert array.tobytes() == results.values.tobytes() == expected.tobytes()
        assert sidecar["shape"] == list(expected.shape)
    assert halves["mlp_post"][0].to_pandas()["5"].tolist() == halves["mlp_post"][0].values[..., 5].ravel().tolist()


def test_top_indices_are_an_array(tiny, tiny_path, tmp_path):
    run_cli("activations", "-m", tiny_path, "\n".join(SENTENCES), "--lines", "--top", 4, "-o", tmp_path / "a.npy")
    values, sidecar = load_dump(tmp_path / "a.npy")
    indices = np.load(tmp_path / "a.indices.npy", mmap_mode="r")
    dense = tiny.activations(SENTENCES).values
    assert indices.dtype == np.int32
    assert np.array_equal(indices, np.argsort(-dense, axis=2, kind="stable")[..., :4])
    assert np.array_equal(values, np.take_along_axis(dense, indices, 2))
    assert np.array_equal(indices, tiny.activations(SENTENCES, top=4).indices)
    assert np.array_equal(indices[:10], tiny.activations(SENTENCES, top=4)[:1].indices)
    assert "indices" not in sidecar["documents"][0]


@pytest.mark.parametrize("pool", POOLS)
def test_words_pool_their_tokens(model, pool):
    text = "Unbelievably, the naïve 東京 dog\n\nslept<|endoftext|>It woke"
    tokens = model.activations(text, layers=[0, 3], window=8)
    words = model.activations(text, layers=[0, 3], window=8, by="word", pool=pool)
    assert words.words.word == [word.word for word in model.score(text, by="word").words]
    assert len(words.values) == 8
    for row, word, start, end in zip(
        words.values, words.words.word, words.words.token_start, words.words.token_end, strict=True
    ):
        assert model.detokenize(tokens.ids[start:end]).text.strip() == word
        assert np.array_equal(row, POOLS[pool](tokens.values[start:end]).astype(np.float32))


def test_a_word_inside_a_token_has_that_token(model):
    result = model.activations(
        [{"text": part, "item": 1} for part in ("the", "n", "", "ce")], group="item", join="", layers=0
    )[0]
    assert result.tokens == ["then", "ce"]
    expected = model.activations("thence", layers=0).values
    assert np.array_equal(result.values[[0, 1, 3]], expected[[0, 0, 1]])
    assert result.words.shares_token == [True, True, False, False]


def test_groups_give_the_tables_rows_in_order(model, tmp_path):
    frame = pd.DataFrame(ROWS).convert_dtypes()
    frame.to_csv(tmp_path / "in.tsv", sep="\t", index=False)
    expected = np.full((len(frame), 1, 3072), np.nan, np.float32)
    for _, story in frame[frame.word != ""].groupby("story"):
        for count, index in enumerate(story.index, 1):
            expected[index] = model.activations(" ".join(story.word[:count]), layers=2).values[-1]

    dump = ["activations", "-f", tmp_path / "in.tsv", "--field", "word", "--group", "story", "--layers", 2]
    run_cli(*dump, "-o", tmp_path / "a.npy")
    array, sidecar = load_dump(tmp_path / "a.npy")
    assert np.array_equal(array, expected, equal_nan=True)
    first, second, third = sidecar["documents"]
    assert (first["start"], first["rows"], second["rows"], third["start"]) == (None, [0, 2, 4, 5], [1, 3], 6)
    assert second["words"]["meta"]["rt"] == ["420", "290"]

    run_cli(*dump, "--top", 1, "-o", tmp_path / "a.tsv")
    table = pd.read_csv(tmp_path / "a.tsv", sep="\t")
    assert np.array_equal(table.rt, frame.rt.astype(float), equal_nan=True)
    assert np.array_equal(table.value.astype(np.float32), expected.max((1, 2)), equal_nan=True)
    assert json.loads(run_cli(*dump, "--top", 1).splitlines()[0])["indices"][2] == [[None]]

    results = model.activations(frame, field="word", group="story", layers=2)
    assert np.array_equal(results.values, expected, equal_nan=True)
    assert np.array_equal(pickle.loads(pickle.dumps(results)).values, expected, equal_nan=True)
    assert results.to_pandas().rt.equals(frame.rt)


def test_iter_activations_is_lazy(tiny):
    read_counts = itertools.count()
    endless = (SENTENCES[index % len(SENTENCES)] for index in read_counts)
    results = tiny.iter_activations(endless, site="mlp_norm,mlp_out", layers=1)
    head = list(itertools.islice(results, 100))
    assert next(read_counts) < 200
    for site in ("mlp_norm", "mlp_out"):  # The model is usable while the iterator is suspended.
        expected = tiny.activations(SENTENCES[:100], site=site, layers=1)
        assert [result[site].to_json() for result in head] == [result.to_json() for result in expected]
    results.close()


def test_iter_activations_reads_the_input_on_the_callers_thread(tiny):
    cursor = sqlite3.connect(":memory:").execute("select 'a cat' union all select 'a dog'")
    texts = (tiny.tokenize(text).ids for (text,) in cursor)  # It may use the model too.
    assert [result.line for result in tiny.iter_activations(texts)] == [1, 2]


def test_iter_activations_yields_the_results_before_an_error(tiny):
    results = tiny.iter_activations(iter([{"text": "a"}, {"text": "b"}, {"other": "c"}]))
    assert [next(results).line, next(results).line] == [1, 2]
    with pytest.raises(gpt2.Error, match="line 3"):
        next(results)
    results = tiny.iter_activations(str(1 / count) for count in (1, 0))
    assert next(results).tokens == ["1", ".", "0"]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("key", ["text", 0])
def test_a_generator_may_reuse_one_object(tiny, key):
    def generate_items():
        item = {} if key == "text" else [0]
        for token in (97, 98, 99):
            item[key] = chr(token) if key == "text" else token
            yield item

    assert [result.ids[0] for result in tiny.iter_activations(generate_items())] == [97, 98, 99]


@pytest.mark.parametrize("interface", ["cli", "python"])
def test_memory_is_flat(tiny_path, tmp_path, interface):
    def measure_peak_megabytes(repeat_count):
        (tmp_path / "in.txt").write_text("\n".join(SENTENCES * repeat_count))
        command = [
            "gpt2",
            "activations",
            "-m",
            tiny_path,
            "-f",
            "in.txt",
            "--lines",
            "--site",
            "q,mlp_post",
            "-o",
            "a.npy",
        ]
        if interface == "python":
            results = f"gpt2.load({str(tiny_path)!r}).iter_activations(open('in.txt'), site='q,mlp_post')"
            loop = f"import gpt2\nfor _ in {results}: pass"
            command = [sys.executable, "-c", loop]
        wrapper = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        wrapper += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        peak = subprocess.run([sys.executable, "-c", wrapper, *command], cwd=tmp_path, capture_output=True, check=True)
        return int(peak.stdout) / (1e6 if sys.platform == "darwin" else 1e3)

    # 14,000 and 140,000 tokens. Holding the results would add 120 MB.
    assert measure_peak_megabytes(20) < measure_peak_megabytes(2) + 10


def test_arrow_tables_data_sets_and_parquet_files_are_records(tiny, tmp_path):
    import datasets

    columns = {"text": SENTENCES, "item": [index % 7 for index in range(len(SENTENCES))]}
    table = pa.table(columns)
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=100)
    for options in ({}, {"group": "item"}):
        expected = [result.to_json() for result in tiny.activations(table.to_pylist(), layers=0, **options)]
        for source in (table, datasets.Dataset.from_dict(columns).with_format("numpy"), tmp_path / "in.parquet"):
            assert [result.to_json() for result in tiny.iter_activations(source, layers=0, **options)] == expected
    expected = tiny.score(table.to_pylist()).to_pandas().logprob
    assert tiny.score(file=str(tmp_path / "in.parquet")).to_pandas().logprob.equals(expected)
    assert tiny.score(table.to_reader()).to_pandas().logprob.equals(expected)
    assert tiny.score(table["text"]).to_pandas().logprob.equals(expected)

    binary = tiny.score(pa.table({"text": [b"ab"], "image": [b"\xff\x00"]}))[0]
    assert (binary.tokens, binary.meta) == (["a", "b"], {"image": {"hex": "ff00"}})

    (tmp_path / "corrupt.parquet").write_text("text")
    with pytest.raises(gpt2.Error, match=r"cannot read .*corrupt\.parquet"):
        tiny.score(file=tmp_path / "corrupt.parquet")
    with pytest.raises(gpt2.Error, match="must be unique"):
        tiny.score(pa.table([["a"], ["b"]], names=["text", "text"]))
    with pytest.raises(gpt2.Error, match="has the splits train"):
        tiny.score(datasets.DatasetDict(train=datasets.Dataset.from_dict(columns)))


def test_the_clis_error_for_parquet_has_a_working_command(tiny_path, tmp_path):
    path = tmp_path / "it's $(a) file.parquet"
    pq.write_table(pa.table({"text": TEXTS, "day": pd.date_range("2020-01-01", periods=len(TEXTS))}), path)
    process = try_cli("score", "-m", tiny_path, "-f", path)
    assert process.returncode == 2
    subprocess.run(process.stderr[process.stderr.index("python3 -c") :], shell=True, check=True)
    records = run_cli("tokenize", "-m", tiny_path, "-f", f"{path}.jsonl", "--json").splitlines()
    assert [bytes(json.loads(record)["ids"]).decode() for record in records] == TEXTS


def dump_shard(model, path, shard):
    return model.activations(file=path, site=["mlp_norm", "mlp_out"], dtype="float16", shard=shard)


def test_a_sharded_dump_on_dask_equals_that_of_one_process(tiny, tmp_path):
    from distributed import Client

    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"text": SENTENCES}), path)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        shards = client.gather([client.submit(dump_shard, tiny, path, f"{index}/3") for index in range(3)])
    for site, expected in dump_shard(tiny, path, None).items():
        merged = gpt2.Results(
            sorted((result for shard in shards for result in shard[site]), key=lambda result: result.line)
        )
        assert merged.values.tobytes() == expected.values.tobytes()
