#!/usr/bin/env python3
"""Compares `gpt2 tokenize` with AutoTokenizer on small model directories that combine the tokenizer's settings.

    scripts/reference/compare_tokenizer_config.py --write-goldens
    scripts/reference/compare_tokenizer_config.py --binary build/gpt2 --count 5000

gpt2 must return AutoTokenizer's ids, or reject a setting from `list_known_differences` by name. Directories that
AutoTokenizer cannot load are skipped. The exit status is 1 if there is any mismatch.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers

from cli_runner import format_jsonl
from tokenizer_directories import (
    GENERIC_CLASSES,
    GPT2_CLASSES,
    NO_NORMALIZER,
    TEXTS,
    UNICODE_FORMS,
    DirectoryGenerator,
    Json,
    write_directory,
)

GOLDEN_DIRECTORY = Path(__file__).resolve().parents[2] / "tests" / "golden" / "settings"
GOLDEN_COUNT = 300
# Rare cases: two files disagree on a special token, or a token consumes the next one.
RARE_SEEDS = [1678, 2636, 2662]
BPE_OPTIONS = ["dropout", "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"]


def format_compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def is_gpt2_pre_tokenizer(stage: Json | None) -> bool:
    if stage and stage["type"] == "Sequence" and len(stage["pretokenizers"]) == 1:
        stage = stage["pretokenizers"][0]
    return stage is not None and stage["type"] == "ByteLevel" and bool(stage.get("use_regex", True))


def list_known_differences(files: Json, tokenizer: Any) -> list[str]:
    """Returns the unsupported settings in `files`, which gpt2 may reject."""
    names = []
    tokenizer_config = files.get("tokenizer_config.json", {})
    class_name = tokenizer_config.get("tokenizer_class") or files["config.json"].get("tokenizer_class")
    if class_name not in (None, *GPT2_CLASSES, *GENERIC_CLASSES):
        names.append("tokenizer_class")
    inserted = tokenizer("x.x", return_special_tokens_mask=True).special_tokens_mask
    if any(inserted[1:]):
        names.append("post_processor" if "tokenizer.json" in files else "add_eos_token")
    if class_name not in (None, *GPT2_CLASSES) and "tokenizer.json" in files:
        definition = files["tokenizer.json"]
        if definition.get("normalizer") not in (None, NO_NORMALIZER, *UNICODE_FORMS):
            names.append("normalizer")
        if not is_gpt2_pre_tokenizer(definition.get("pre_tokenizer")):
            names.append("pre_tokenizer")
        names += [option for option in BPE_OPTIONS if definition["model"].get(option)]
    return names


def compute_golden(files: Json, directory: Path) -> Json | None:
    """Returns AutoTokenizer's output for `directory`, or None if it raises."""
    loader: Any = transformers.AutoTokenizer
    try:
        tokenizer = loader.from_pretrained(directory)
        ids = [tokenizer(text).input_ids for text in TEXTS]
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # noqa: BLE001 - A panic in tokenizers is no Exception.
        return None
    special_ids = {"bos": tokenizer.bos_token_id, "eos": tokenizer.eos_token_id}
    return {"files": files, "ids": ids, **special_ids, "may_refuse": list_known_differences(files, tokenizer)}


def generate_cases(first_seed: int) -> Iterator[tuple[Json, Path]]:
    """Yields each valid directory's golden and its path, which exists until the next iteration."""
    for seed in itertools.count(first_seed):
        with tempfile.TemporaryDirectory() as name:
            files = DirectoryGenerator(seed).sample_files()
            write_directory(files, Path(name))
            if golden := compute_golden(files, Path(name)):
                yield {"seed": seed} | golden, Path(name)


def find_mismatch(binary: Path, golden: Json, directory: Path, rejections: Counter[str]) -> str | None:
    command = [str(binary), "tokenize", "--jsonl", "--json", "--quiet", "-m", str(directory)]
    result = subprocess.run(command, input=format_jsonl(TEXTS), capture_output=True, encoding="utf-8", check=False)
    if result.returncode != 0:
        message = result.stderr.strip().replace(str(directory), "DIRECTORY")
        rejections[message] += 1
        if result.returncode == 1 and any(name in message for name in golden["may_refuse"]):
            return None
        return f"exit {result.returncode}: {message}\n  known differences: {golden['may_refuse']}"
    actual_ids = [json.loads(line)["ids"] for line in result.stdout.split("\n") if line]
    for text, actual, expected in itertools.zip_longest(TEXTS, actual_ids, golden["ids"]):
        if actual != expected:
            return f"{text!a}\n  actual:   {actual}\n  expected: {expected}"
    return None


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, help="the gpt2 executable to compare")
    parser.add_argument("--count", type=int, default=GOLDEN_COUNT, help="the number of directories")
    parser.add_argument("--seed", type=int, default=0, help="the first directory's seed")
    parser.add_argument("--write-goldens", action="store_true", help="write tests/golden/settings")
    options = parser.parse_args()
    if not options.binary and not options.write_goldens:
        parser.error("pass --binary, --write-goldens or both")
    if options.write_goldens and (options.seed != 0 or options.count < GOLDEN_COUNT):
        parser.error(f"--write-goldens needs seed 0 and at least {GOLDEN_COUNT} directories")
    return options


def main() -> int:
    options = parse_options()
    log: Any = transformers.logging
    log.set_verbosity_error()

    goldens = []
    rejections: Counter[str] = Counter()
    mismatch_count = 0
    for golden, directory in itertools.islice(generate_cases(options.seed), options.count):
        goldens.append(golden)
        if options.binary and (mismatch := find_mismatch(options.binary.resolve(), golden, directory, rejections)):
            mismatch_count += 1
            print(f"seed {golden['seed']}: {mismatch}")
            for name, value in golden["files"].items():
                print(f"  {name}: {format_compact_json(value)}")
    if options.write_goldens:
        GOLDEN_DIRECTORY.mkdir(exist_ok=True)
        (GOLDEN_DIRECTORY / "texts.jsonl").write_text(format_jsonl(TEXTS))
        saved_goldens = goldens[:GOLDEN_COUNT] + [next(generate_cases(seed))[0] for seed in RARE_SEEDS]
        (GOLDEN_DIRECTORY / "directories.jsonl").write_text(
            "".join(format_compact_json(golden) + "\n" for golden in saved_goldens)
        )
    if options.binary:
        for message, count in rejections.most_common():
            print(f"{count:6} rejected: {message}")
        print(f"{options.count} directories, {rejections.total()} rejected, {mismatch_count} mismatches")
    return 1 if mismatch_count else 0


if __name__ == "__main__":
    sys.exit(main())
