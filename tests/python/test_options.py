"""Every declared option changes the result, and the CLI and Python accept and reject the same combinations."""

import itertools
import json
import os
import re
from dataclasses import dataclass, field

import gpt2
import numpy as np
import pytest
from conftest import run_cli, try_cli
from gpt2.declarations import get_declaration
from tiny_model import EOS_ID, HIDDEN_SIZE, write_tiny_adapter, write_tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@dataclass
class Case:
    """A call with `context` over the command's base arguments is compared with one that also has the `value`."""

    value: object
    context: dict = field(default_factory=dict)  # None removes a base argument.
    output: str = "json"  # Or "table" or "text".
    error: str = ""  # A phrase of the message, if the command rejects the option.


TEXT = "a cat sat on a mat"
PAIR = {"text": "a cat sat", "corrupt": "a dog sat", "target": "x"}
BASE_ARGUMENTS = {
    "generate": {"text": TEXT, "max_tokens": 12, "seed": 1},
    "activations": {"text": TEXT, "neurons": "0-3"},
    "detokenize": {"text": "97,98"},
    "bench": {"cases": "quality", "text": TEXT},
    "neuron": {"name": "1.5"},
    "explain": {"text": "a cat sat", "target": "x"},
    "patch": PAIR,
    "attribute": {**PAIR, "over": "heads"},
    "contrast": {"a": "first.txt", "b": "second.txt"},
    "sublayer": {"part": "mlp.1", "rows": "rows.npy"},
    "gradients": {"text": "a cat sat", "target": "x"},
    "params": {},
    "load": {},
}
RECORDS = {"text": None, "corrupt": None, "target": None, "file": "records.jsonl"}
CHOICES = {**RECORDS, "choices": "short,long"}
FORCED_EOS = {"steer": "2=eos.npy", "temperature": 0}
FORCED_LETTER = {"steer": "2=letter.npy", "temperature": 0}
FILE_OPTIONS = {
    "lines": Case(True, {**RECORDS, "file": "first.txt"}),
    "jsonl": Case(True, {**RECORDS, "file": "records.log"}),
    "table": Case(True, {**RECORDS, "file": "table.log"}),
    "field": Case("other", RECORDS),
    "quoting": Case("csv", {**RECORDS, "file": "quoted.tsv"}),
    "raw": Case(True, {**RECORDS, "file": "crlf.txt"}),
    "file": Case("records.jsonl", {**RECORDS, "file": None}),
}
# A key is an option, or "command.option" where one command needs another case.
CASES = {
    **FILE_OPTIONS,
    "text": Case("a cow sat"),
    "ids": Case(",".join(map(str, b"a cow sat")), {"text": None}),
    "bos": Case(True),
    "no_special": Case(True, {"text": "<|endoftext|>a cat"}),
    "shard": Case("1/2", RECORDS),
    "window": Case(8),
    "stride": Case(2, {"window": 8}),
    "ablate": Case("mlp.1"),
    "ablate_mean": Case("mlp.1", {"ablate_mean": "mlp.0", "reference": "first.txt"}),
    "set": Case("1.2=3"),
    "scale": Case("mlp.1=2"),
    "steer": Case("1=direction.npy"),
    "strength": Case(-4, {"steer": "1=direction.npy"}),
    "at": Case("1", {"ablate": "mlp.1"}),
    "at_field": Case("position", {**RECORDS, "ablate": "mlp.1"}),
    "reference": Case("second.txt", {"ablate_mean": "mlp.1", "reference": "first.txt"}),
    "atlas": Case("second.atlas.jsonl", {"ablate_mean": "mlp.1", "atlas": "first.atlas.jsonl"}),
    "hooks": Case({("mlp_post", 1): lambda values, _: values * 3}),
    "max_tokens": Case(3),
    "samples": Case(2),
    "beams": Case(3),
    "length_penalty": Case(9, {"beams": 3, "steer": "2=eos.npy"}),
    "logprobs": Case(2),
    "truncate": Case(True, {"text": TEXT * 4}),
    "temperature": Case(5),
    "top_k": Case(1),
    "top_p": Case(0.05),
    "min_p": Case(0.95),
    "repetition_penalty": Case(0.1),
    "presence_penalty": Case(-2),
    "frequency_penalty": Case(-2),
    "logit_bias": Case("122=100"),
    "logits_processor": Case(lambda _, logits: -logits),
    "no_repeat_ngram": Case(1, FORCED_LETTER),
    "seed": Case(2),
    "stop": Case("zz", FORCED_LETTER),
    "ban": Case("z", FORCED_LETTER),
    "min_tokens": Case(3, FORCED_EOS),
    "ignore_eos": Case(True, FORCED_EOS),
    "no_draft": Case(True),
    "tensors": Case(True),
    "site": Case("mlp_out"),
    "layers": Case("1"),
    "neurons": Case("4,5"),
    "heads": Case("1", {"site": "attn_pattern", "neurons": None}),
    "positions": Case("2"),
    "top": Case(2),
    "pool": Case("max"),
    "generate": Case(3, {"seed": 1, "generate": 1}),
    "by": Case("token", output="table"),
    "group": Case("story", RECORDS),
    "prefix": Case("so"),
    "prefix_field": Case("other", RECORDS),
    "join": Case("_", {"prefix": "so"}),
    "no_bos": Case(True, {"by": "word"}),
    "context_tokens": Case(3),
    "choices": Case("short,long", RECORDS),
    "answer": Case("label", CHOICES),
    "answer_type": Case("index1", {**CHOICES, "answer": "label"}),
    "normalize": Case("characters", CHOICES),
    "cases": Case("tokenize"),
    "examples": Case(1),
    "keep_first": Case(True),
    "merge": Case("first.atlas.jsonl", {"text": None}),
    "name": Case("1.6"),
    "find": Case("a", {"name": None, "atlas": "first.atlas.jsonl"}),
    "promotes": Case("a", {"name": None, "promotes": "b"}),
    "unread": Case(True, {"name": None}),
    "each": Case(True, RECORDS),
    "every_position": Case(True, RECORDS),
    "no_every_position": Case(True),
    "target": Case("y"),
    "versus": Case("y"),
    "clean": Case("a cow sat", {"text": None, "clean": "a cat sat"}),
    "corrupt": Case("a cow sat"),
    "over": Case("mlps"),
    "metric": Case("prob"),
    "to": Case("logits", {"over": "heads"}),
    "method": Case("relp"),
    "a": Case("third.txt"),
    "b": Case("third.txt"),
    "part": Case("attn.1"),
    "rows": Case("other_rows.npy"),
    "dtype": Case("float16"),
    "activations.by": Case("word"),
    "activations.join": Case("_", {**RECORDS, "group": "story"}),
    "neuron.atlas": Case("first.atlas.jsonl"),
    "neuron.layers": Case("1", {"name": None, "promotes": "a"}),
    "patch.top": Case(2),
    "attribute.site": Case("mlp_out", {"over": "layers"}),
    "attribute.seed": Case(7, {"over": "neurons", "top": 3}),
    "detokenize.text": Case("99"),
    "detokenize.lines": Case(True, {"text": None, "file": "ids.txt"}),
    "detokenize.raw": Case(True, {"text": None, "file": "ids.json"}),
    "sublayer.steer": Case("1=direction.npy", error="outside the sublayer"),
    "sublayer.strength": Case(2, error="requires"),
    "sublayer.ablate_mean": Case("mlp.1", {"reference": "first.txt"}),
    "contrast.lines": Case(True),
    "contrast.jsonl": Case(True, {"a": "records.log", "b": "other_records.log"}),
    "contrast.table": Case(True, {"a": "table.log", "b": "table.log"}),
    "contrast.field": Case("other", {"a": "records.jsonl", "b": "other_records.jsonl"}),
    "contrast.at_field": Case("position", {"a": "records.jsonl", "b": "other_records.jsonl", "ablate": "mlp.1"}),
    "contrast.quoting": Case("csv", {"a": "quoted.tsv", "b": "other.tsv"}),
    "contrast.raw": Case(True, {"a": "crlf_lines.txt"}),
    "contrast.no_special": Case(True, {"a": "special.txt"}),
    "gradients.lines": Case(True, {"text": None, "file": "first.txt"}),
    "gradients.raw": Case(True, {"text": None, "file": "crlf.txt"}),
    "load.model": Case("other_model"),
    "load.adapter": Case("adapter"),
    "load.tokenizer": Case("other_tokenizer"),
    "load.precision": Case("int8"),
}
for command in ("explain", "patch", "attribute", "gradients"):  # These recognize records in a file by its content.
    CASES[f"{command}.jsonl"] = Case(True, {**RECORDS, "file": None, "text": json.dumps(PAIR)})
    CASES[f"{command}.table"] = Case(True, {**RECORDS, "file": None, "text": "text,corrupt,target\na b,a c,x"})
for command in ("patch", "attribute"):
    CASES[f"{command}.no_special"] = Case(True, {"text": "<|endoftext|>a cat", "corrupt": "<|endoftext|>a dog"})
    CASES[f"{command}.raw"] = Case(True, {"text": None, "file": "crlf.txt", "corrupt": "a dog\r\nsat\r\n"})
    CASES[f"{command}.lines"] = Case(True, {"text": None, "file": "ids.txt", "corrupt": ["11,12", "13,14"]})

# These options do not change the result, by design.
NO_EFFECT = {
    "no_draft": "speculative decoding is lossless",
    "on_text": "it observes the text; see test_streaming.py",
    "bench.repeats": "it changes only timings",
    "contrast.lines": "it is the default for plain text, and overrides the format that a file name implies",
    "load.threads": "results are bit-exact across thread counts",
    "load.isa": "results are bit-exact across instruction sets",
    "load.offline": "it decides only whether a missing file is downloaded",
    "load.revision": "it selects a Hub snapshot, and is rejected for a local path; see tests/hub",
}
# Options that only the CLI has. They decide where and how a result is written; see tests/cli.
CLI_ONLY = {"help", "json", "output", "html", "resume", "quiet", "verbose", "decimals"}
# JSON keys that repeat an option's value, and would show a change even if it were ignored.
ECHOED_KEYS = {"model", "precision", "edits", "sampling", "seed", "bos", "special", "normalize", "window", "stride"}
ECHOED_KEYS |= {"site", "pool", "metric", "method", "over", "to", "join", "machine", "keep_first"}

COMMANDS = list(gpt2._core.COMMANDS)
CLI_COMMANDS = [command for command in COMMANDS if command not in ("logits", "gradients")]


def list_options(command):
    """Omits aliases, and keywords such as draft that only negate a flag."""
    return [option for name, option in get_declaration(command).options.items() if name == option.name]


def find_entry(table, command, name):
    return table.get(f"{command}.{name}", table.get(name))


def get_arguments(command, *overrides):
    arguments = dict(BASE_ARGUMENTS.get(command, {"text": TEXT}))
    for override in overrides:
        arguments |= override
    return {name: value for name, value in arguments.items() if value is not None}


def get_context(command, option):
    context = find_entry(CASES, command, option.name).context
    if command == "activations" and option.group == get_declaration("generate").options["temperature"].group:
        return {"generate": 12, "seed": 1, **context}
    return context


def remove_echoed_keys(value):
    if isinstance(value, dict):
        return {key: remove_echoed_keys(item) for key, item in value.items() if key not in ECHOED_KEYS}
    return [remove_echoed_keys(item) for item in value] if isinstance(value, list) else value


def parse_json_lines(lines):
    return [remove_echoed_keys(json.loads(line)) for line in lines]


def call_python(model, command, arguments, output="json"):
    """Returns the result in a comparable form, or the gpt2.Error."""
    try:
        if command == "load":
            return gpt2.load(**{"model": "model", **arguments}).score(TEXT).logprob
        result = getattr(model, command)(**arguments)
        results = result if isinstance(result, list) else [result]
        if command == "logits":
            return [array.tolist() for array in results]
        if command == "scan":
            result.save("python.atlas.jsonl")
            with open("python.atlas.jsonl") as file:
                return parse_json_lines(file)
        if output == "json":
            return parse_json_lines(item.to_json() for item in results)
        return result.to_pandas().to_csv() if output == "table" else repr(result)
    except gpt2.Error as error:
        return error


def call_cli(command, arguments, output="json"):
    options = get_declaration(command).options
    words = ["score", TEXT] if command == "load" else [command]
    words += [] if "model" in arguments else ["--model", "model"]
    writes_array = "dtype" in arguments  # The CLI applies it only to .npy. test_dumps.py checks the values.
    words += ["-o", "cli.npy"] if writes_array else ["--json"] if output == "json" and command != "scan" else []
    for name, value in sorted(arguments.items(), key=lambda item: options[item[0]].index):
        flag = [] if options[name].is_positional and command != "load" else ["--" + name.replace("_", "-")]
        for item in value if isinstance(value, list) else [value]:
            words += flag if item is True else [*flag, item]
    process = try_cli(*words, *(["-o", "cli.atlas.jsonl"] if command == "scan" else []))
    assert process.returncode in (0, 1, 2), process.stderr
    if process.returncode != 0:
        return gpt2.Error(process.stderr)
    if writes_array:
        return np.load("cli.npy").tolist()
    if command == "scan":
        with open("cli.atlas.jsonl") as file:
            return parse_json_lines(file)
    return parse_json_lines(process.stdout.split("\n")[:-1]) if output == "json" else process.stdout


@pytest.fixture(scope="module", autouse=True)
def input_directory(tmp_path_factory, tiny, tiny_path):
    directory = tmp_path_factory.mktemp("options")
    (directory / "model").symlink_to(tiny_path)
    (directory / "other_model").mkdir()
    write_tiny_model(directory / "other_model", seed=1)
    write_tiny_adapter(directory / "adapter")
    (directory / "other_tokenizer").mkdir()
    write_tiny_model(directory / "other_tokenizer")
    (directory / "other_tokenizer/tokenizer_config.json").write_text('{"add_prefix_space": true}')

    def format_records(*nouns):
        shared = {"corrupt": "a dog sat", "target": "x", "story": 1, "position": 1, "label": 1}
        shared |= {"short": "ab", "long": "a b c d e f g h i j"}
        return "".join(
            json.dumps({"text": f"a {noun} sat", "ids": list(noun.encode()), "other": f"{index}  7 8 9 ", **shared})
            + "\n"
            for index, noun in enumerate(nouns)
        )

    table = "text,ids,corrupt,target\na cat sat,97,a dog sat,x\na hen sat,98,a dog sat,x\n"
    contents = {
        "first.txt": "a cat sat\nthe hen ran\nan owl hid\n",
        "second.txt": "ONE TWO\nTHREE FOUR\nFIVE SIX\n",
        "third.txt": "1 + 2\n3 + 4\n5 + 6\n",
        "special.txt": "a <|endoftext|> b\nc <|endoftext|> d\n",
        "ids.txt": "97,98\n99,97\n",
        "ids.json": "[97, 98]",
        "crlf.txt": "a cat\r\nsat\r\n",
        "crlf_lines.txt": "a cat\r\nthe hen\r\n",
        "table.log": table,
        "other.tsv": table.replace(",", "\t"),
        "quoted.tsv": 'text\tids\tcorrupt\ttarget\n"a cat"\t"97"\t"a dog"\tx\n"a hen"\t"98"\t"a dog"\tx\n',
    }
    for extension in ("jsonl", "log"):
        contents[f"records.{extension}"] = format_records("cat", "hen", "owl")
        contents[f"other_records.{extension}"] = format_records("COW", "PIG")
    for name, content in contents.items():
        (directory / name).write_bytes(content.encode())

    generator = np.random.default_rng(0)
    embedding = tiny.weight("wte.weight")
    arrays = {name: generator.normal(size=(4, HIDDEN_SIZE)) for name in ("rows", "other_rows")}
    arrays |= {"direction": generator.normal(size=HIDDEN_SIZE)}
    arrays |= {"eos": 1000 * embedding[EOS_ID], "letter": 1000 * embedding[ord("z")]}
    for name, values in arrays.items():
        np.save(directory / f"{name}.npy", values.astype(np.float32))
    for name in ("first", "second"):
        tiny.scan(file=directory / f"{name}.txt", lines=True).save(directory / f"{name}.atlas.jsonl")
    previous_directory = os.getcwd()
    os.chdir(directory)
    yield
    os.chdir(previous_directory)


@pytest.mark.parametrize(
    ("command", "option"),
    [
        pytest.param(command, option, id=f"{command}.{option.name}")
        for command in [*COMMANDS, "load"]
        for option in list_options(command)
        if not find_entry(NO_EFFECT, command, option.name)
    ],
)
def test_option_changes_the_result(tiny, command, option):
    case = find_entry(CASES, command, option.name)
    assert case, "add this option to CASES, or to NO_EFFECT with the reason"
    baseline = get_arguments(command, get_context(command, option))
    variant = {**baseline, option.name: case.value}
    interfaces = [lambda arguments: call_python(tiny, command, arguments, case.output)]
    if not option.is_python_only and command in (*CLI_COMMANDS, "load"):
        interfaces.append(lambda arguments: call_cli(command, arguments, case.output))
    for call in interfaces:
        actual = call(variant)
        if isinstance(actual, gpt2.Error):
            assert case.error and case.error in str(actual), actual
        else:
            assert actual != call(baseline)


@pytest.mark.parametrize("command", CLI_COMMANDS)
def test_cli_and_python_declare_the_same_options(command):
    cli_names = set(re.findall(r"^  (?:-\w,|--[\w-]+,)?--([\w-]+)", run_cli(command, "--help"), re.MULTILINE))
    options = [option for option in list_options(command) if not option.is_python_only and not option.is_positional]
    assert cli_names - CLI_ONLY == {option.name.replace("_", "-") for option in options + list_options("load")}


def list_combinations():
    """Each option without its context, and each pair of options. A pair is tried in the first command that has it."""
    combinations = {}
    tried_pairs = set()
    for command in CLI_COMMANDS:
        options = [o for o in list_options(command) if not o.is_python_only and find_entry(CASES, command, o.name)]
        values = {option: {option.name: find_entry(CASES, command, option.name).value} for option in options}
        combinations[command] = [get_arguments(command, values[option]) for option in options]
        for first, second in itertools.combinations(options, 2):
            key = (first.name, first.help, second.name, second.help)
            if key not in tried_pairs:
                tried_pairs.add(key)
                contexts = get_context(command, first), get_context(command, second)
                combinations[command].append(get_arguments(command, *contexts, values[first], values[second]))
    return combinations


COMBINATIONS = list_combinations()


@pytest.mark.parametrize("command", COMBINATIONS)
def test_cli_and_python_accept_the_same_combinations(tiny, command):
    mismatches = []
    for arguments in COMBINATIONS[command]:
        outcomes = call_python(tiny, command, arguments), call_cli(command, arguments)
        if isinstance(outcomes[0], gpt2.Error) != isinstance(outcomes[1], gpt2.Error):
            mismatches.append(f"{arguments}: Python {outcomes[0]!r:.120}, CLI {outcomes[1]!r:.120}")
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("over", ["heads", "neurons", "layers"])
def test_patch_top_selects_the_largest_effects_in_every_format(tiny, tiny_path, over):
    arguments = {**PAIR, "over": over}
    complete = tiny.patch(**arguments)
    expected = complete.to_pandas().sort_values("effect", key=abs, ascending=False, kind="stable").head(3)
    result = tiny.patch(**arguments, top=3)
    assert result.to_pandas().equals(expected.reset_index(drop=True))
    expected_rows = expected.assign(standard_error=None).to_dict("records")  # One pair has no standard error.
    assert json.loads(result.to_json()) == {**json.loads(complete.to_json()), "top": expected_rows}
    assert len(repr(result).partition("standard_error\n")[2].splitlines()) == 3

    command = ["patch", PAIR["text"], "--corrupt", PAIR["corrupt"], "--target", PAIR["target"], "--over", over]
    command += ["--top", 3, "--model", tiny_path]
    assert json.loads(run_cli(*command, "--json"))["top"] == expected_rows
    rows = [line.split("\t") for line in run_cli(*command).splitlines()[1:]]
    assert [float(row[3]) for row in rows] == expected["effect"].tolist()
