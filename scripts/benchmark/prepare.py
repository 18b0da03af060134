"""Setup steps that run in the baselines' environment: download the model, build inputs, convert weights."""

import argparse
import json
import random
import re
from importlib import import_module
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from catalog import (
    BASELINES,
    CHECK_PROMPT,
    CHECK_TOKEN_COUNT,
    CONTEXT_LENGTH,
    LOOP_PROMPT_TOKENS,
    PROMPTS_PATH,
    SENTENCE_COUNT,
)
from checkpoint import Checkpoint
from engine import EngineOptions, log_softmax

MODEL_FILES = ["config.json", "model.safetensors", "vocab.json", "merges.txt", "tokenizer*.json"]
SENTENCE_WORD_RANGE = (3, 20)
MAX_CORPUS_CHARACTERS = 100_000


def _extract_sentences(text: str) -> list[str]:
    """Return the first 3 to 20 words, at random, of each of the corpus's first SENTENCE_COUNT sentences."""
    rng = random.Random(1)
    sentences = [part.split() for part in re.split(r"(?<=[.!?])\s+|\n", text)]
    usable = [words for words in sentences if len(words) >= SENTENCE_WORD_RANGE[0]]
    return [" ".join(words[: rng.randint(*SENTENCE_WORD_RANGE)]) for words in usable[:SENTENCE_COUNT]]


def write_inputs(model: Path, corpus: Path, output_directory: Path) -> None:
    """Write the prompts and token ids that all engines share, and transformers' fp32 outputs for them."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    text = corpus.read_text(encoding="utf-8")[:MAX_CORPUS_CHARACTERS]
    all_ids = tokenizer.encode(text).ids
    ids = all_ids[:CONTEXT_LENGTH]
    sentences = _extract_sentences(text)
    if len(ids) < CONTEXT_LENGTH or len(sentences) < SENTENCE_COUNT:
        raise SystemExit(f"the corpus needs at least {CONTEXT_LENGTH} tokens and {SENTENCE_COUNT} sentences")
    (output_directory / "sample.txt").write_text(tokenizer.decode(ids), encoding="utf-8")
    (output_directory / "sentences.txt").write_text("\n".join(sentences) + "\n", encoding="utf-8")

    reference = import_module("baseline_transformers").BaselineEngine(
        EngineOptions(model, output_directory, "fp32", "stock", 2)
    )
    log_softmax(reference.compute_logits(ids)).tofile(output_directory / "reference.f32")
    starts = range(0, len(all_ids) - LOOP_PROMPT_TOKENS, LOOP_PROMPT_TOKENS)
    check_prompt = tokenizer.encode(CHECK_PROMPT).ids
    inputs = {
        "ids": ids,
        "prompts": [tokenizer.encode(line).ids for line in PROMPTS_PATH.read_text().splitlines()],
        "sentences": [tokenizer.encode(sentence).ids for sentence in sentences],
        "loop_prompts": [tokenizer.decode(all_ids[start : start + LOOP_PROMPT_TOKENS]) for start in starts],
        "check_prompt": check_prompt,
        "check_ids": reference.generate(check_prompt, CHECK_TOKEN_COUNT, is_sampled=False),
        "parameters": reference.model.num_parameters(),
    }
    (output_directory / "inputs.json").write_text(json.dumps(inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["locate", "inputs", *BASELINES])
    parser.add_argument("model")
    parser.add_argument("--output-directory", type=Path)
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--precision")
    args = parser.parse_args()
    if args.step == "locate":
        print(snapshot_download(args.model, allow_patterns=MODEL_FILES))
    elif args.step == "inputs":
        write_inputs(Path(args.model), args.corpus, args.output_directory)
    else:
        converter = import_module(f"convert_{BASELINES[args.step].module}")
        converter.convert(Checkpoint.read(Path(args.model)), args.precision, args.output_directory)


if __name__ == "__main__":
    main()
