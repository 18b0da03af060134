"""The whole-process cases: each command on a small and a large input, with the work that its roofline counts."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from process import run_process

SMALL, LARGE, CORPUS = 16, 960, 4096  # The token counts of the input files.
PROMPT = "The old lighthouse keeper"
BEAM_COUNT, BEAM_TOKEN_COUNT = 4, 64
OUTPUT_STEM = "output"


@dataclass(frozen=True)
class CommandCase:
    """`command` names files in the work directory as @NAME. Rows are tokens, weighted by their share of the layers."""

    title: str
    command: str
    block_rows: float = 0
    head_rows: float = 0
    pass_count: float = 1

    def build_arguments(self, directory: Path, seed: int) -> list[str]:
        words = shlex.split(self.command.format(seed=seed))
        return [str(directory / word[1:]) if word.startswith("@") else word for word in words]


def _generate(title: str, options: str, step_count: int, sequence_count: int = 1) -> CommandCase:
    command = f"generate '{PROMPT}' --ignore-eos -n {step_count} {options}"
    return CommandCase(title, command, step_count * sequence_count, step_count * sequence_count, step_count)


def _dump(title: str, options: str, token_count: int = LARGE) -> CommandCase:
    return CommandCase(title, f"activations --raw -f @{token_count}.txt {options}", token_count)


_SEED = "--seed {seed}"
_LAYER_6 = f"activations --raw -f @{LARGE}.txt -o @output.npy --layers 6 --site"
_WINDOWS = "--window 512 --stride 512"
_PAIR = "--clean 'The keys on' --corrupt 'The key on' --target ' are' --versus ' is'"
COMMAND_CASES = {
    "generate-16": _generate("`generate`, 16 tokens", _SEED, 16),
    "generate-256": _generate("`generate`, 256 tokens", _SEED, 256),
    "top-p": _generate("`generate`, 256 tokens, top-p", f"{_SEED} --top-k 0 --top-p 0.95", 256),
    "logprobs": _generate("`generate`, 256 tokens, `--logprobs 5`", f"{_SEED} --logprobs 5 --json", 256),
    "samples-4": _generate("`generate`, 4 samples of 128 tokens", f"{_SEED} --samples 4", 128, 4),
    "samples-8": _generate("`generate`, 8 samples of 128 tokens", f"{_SEED} --samples 8", 128, 8),
    "beams": _generate("`generate`, 4 beams, 64 tokens", f"--beams {BEAM_COUNT}", BEAM_TOKEN_COUNT, BEAM_COUNT),
    "dump-16": _dump("`activations`, 16 tokens to JSON", "-o @output.json", SMALL),
    "dump-960": _dump("`activations`, 960 tokens to JSON", "-o @output.json"),
    "dump-decimals": _dump("`activations`, 960 tokens, `--decimals 3`", "--decimals 3 -o @output.json"),
    "dump-npy": _dump("`activations`, 960 tokens to .npy", "-o @output.npy"),
    "dump-html": _dump("`activations`, 960 tokens to HTML", "--html @output.html"),
    "dump-site": CommandCase("`activations`, 960 tokens, one site of layer 6", f"{_LAYER_6} mlp_out", LARGE * 7 / 12),
    "dump-sites": CommandCase(
        "`activations`, 960 tokens, two sites of layer 6", f"{_LAYER_6} mlp_norm,mlp_out", LARGE * 7 / 12
    ),
    "forward": _dump(
        "`activations`, 4,096 tokens, one neuron per layer", f"{_WINDOWS} --neurons 0 -o @output.npy", CORPUS
    ),
    "dump-float16": _dump("`activations`, 4,096 tokens, float16", f"{_WINDOWS} --dtype float16 -o @output.npy", CORPUS),
    "params": CommandCase("`params`", "params"),
    "params-tensors": CommandCase("`params --tensors`", "params --tensors --json"),
    "tokenize-16": CommandCase("`tokenize`, 16 tokens", f"tokenize -f @{SMALL}.txt --json"),
    "tokenize-corpus": CommandCase("`tokenize`, the corpus", "tokenize -f @corpus.txt --json"),
    "detokenize-2": CommandCase("`detokenize`, 2 tokens", "detokenize 15496,995"),
    "detokenize-corpus": CommandCase("`detokenize`, the corpus", "detokenize -f @corpus.json"),
    "score-16": CommandCase("`score`, 16 tokens", f"score -f @{SMALL}.txt", SMALL, SMALL),
    "score-4096": CommandCase("`score`, 4,096 tokens", f"score --raw -f @{CORPUS}.txt {_WINDOWS}", CORPUS, CORPUS),
    "scan-16": CommandCase("`scan`, 16 tokens", f"scan -f @{SMALL}.txt -o @output.jsonl", SMALL),
    "scan-4096": CommandCase(
        "`scan`, 4,096 tokens", f"scan --raw -f @{CORPUS}.txt {_WINDOWS} -o @output.jsonl", CORPUS
    ),
    "neuron": CommandCase("`neuron`, one neuron", "neuron 1.652 --json", 0, 1),
    # The symmetric Gram matrix of the LM head costs as much as hidden_size / 2 rows of logits.
    "neuron-unread": CommandCase("`neuron --unread`", "neuron --unread --json", 0, 384),
    "explain-16": CommandCase("`explain`, 16 tokens", f"explain -f @{SMALL}.txt --json", SMALL, 1),
    "explain-960": CommandCase("`explain`, 960 tokens", f"explain -f @{LARGE}.txt --json", LARGE, 1),
    # Each head's run recomputes two tokens in half of the layers,.
    # The cases `heads` and `attribute` are the large inputs.
    "patch-pair": CommandCase("`patch`, one pair", f"patch {_PAIR} --over heads --json", 144),
    "attribute-pair": CommandCase("`attribute`, one pair", f"attribute {_PAIR} --top 0 --json", 9, 2, 2),
    "contrast-16": CommandCase("`contrast`, 16 tokens", f"contrast @{SMALL}.txt @other.txt --json", 2 * SMALL),
    "contrast-960": CommandCase("`contrast`, 960 tokens", f"contrast @{LARGE}.txt @other.txt --json", LARGE + SMALL),
    "sublayer-16": CommandCase(
        "`sublayer`, 16 rows", f"sublayer mlp.0 --rows @{SMALL}.npy --json", SMALL / 18, 0, 1 / 18
    ),
    "sublayer-960": CommandCase(
        "`sublayer`, 960 rows", f"sublayer mlp.0 --rows @{LARGE}.npy --json", LARGE / 18, 0, 1 / 18
    ),
}


def write_prefix(binary: Path, corpus: Path, token_count: int, path: Path, first: int = 0) -> None:
    """Write `token_count` tokens of `corpus` to `path`, from the index `first` on."""
    ids = json.loads(run_process([binary, "tokenize", "-f", corpus, "--json"]).output)["ids"][
        first : first + token_count
    ]
    text = json.loads(run_process([binary, "detokenize", ",".join(map(str, ids)), "--json"]).output)["text"]
    path.write_text(text, encoding="utf-8")


def write_command_inputs(binary: Path, model: Path, corpus: Path, directory: Path) -> None:
    (directory / "corpus.txt").write_bytes(corpus.read_bytes())
    run_process([binary, "tokenize", "-f", corpus, "-o", directory / "corpus.json"])
    write_prefix(binary, corpus, SMALL, directory / "other.txt", CORPUS)
    for count in (SMALL, LARGE, CORPUS):
        write_prefix(binary, corpus, count, directory / f"{count}.txt")
    for count in (SMALL, LARGE):
        files: list[str | Path] = ["-f", directory / f"{count}.txt", "-o", directory / f"{count}.npy"]
        run_process([binary, "activations", "-m", model, "--raw", "--site", "resid_mid", "--layers", "0", *files])


def remove_outputs(directory: Path) -> None:
    """Replacing a file would wait for the disk, which no baseline does."""
    for path in directory.glob(f"{OUTPUT_STEM}.*"):
        path.unlink()
