#!/usr/bin/env python3
"""Starts `gpt2 serve` on loopback, and compares what LangChain and lm-eval get from it with transformers.

It needs langchain-openai, lm-eval[api], accelerate and the installed gpt2 module. It exits with 1 on a mismatch.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langchain_openai import OpenAI
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI

from check_harness import RECORDS, TASKS, evaluate_task, is_close

ROOT = Path(__file__).resolve().parents[2]
CONTEXT_LENGTH = 1024
# For a given max_length, local-completions truncates to fewer tokens than hf does. These give hf the same windows.
HF_MAX_LENGTHS = {
    "multiple_choice": CONTEXT_LENGTH - 2,
    "loglikelihood_rolling": CONTEXT_LENGTH - 2,
    "generate_until": CONTEXT_LENGTH - 1,
}
# The first choice is the greedy continuation, and its tokens are partial UTF-8 sequences.
NON_ASCII_RECORD = {"question": "東京 東京 東京 東京 東京", "choices": ["東京", "大阪 😀"], "label": 0}
PROMPTS = ["The Eiffel Tower is in", "def add(a, b):", "東京 東京 東京 東京"]
NEW_TOKEN_COUNT = 16


@contextmanager
def start_server(binary: Path, model: str) -> Iterator[str]:
    """Yields the server's URL."""
    command = [str(binary), "serve", "--model", model, "--port", "0", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (url := process.stdout.readline().strip()):
                raise RuntimeError(f"gpt2 serve exited with {process.wait()}")
            yield url.rstrip("/")
        finally:
            process.terminate()


def compare_values(check: str, actual: list[Any], expected: list[Any]) -> bool:
    pairs = list(zip(actual, expected, strict=True))
    mismatches = [(a, b) for a, b in pairs if not is_close(a, b)]
    max_error = max((abs(a - b) for a, b in pairs if isinstance(a, float)), default=0)
    print(f"{check}: {len(pairs)} values, max error {max_error:.1e}; mismatches: {mismatches}", flush=True)
    return not mismatches


def generate_greedy(reference: Any, prompt: str) -> str:
    inputs = reference.tokenizer(prompt, return_tensors="pt")
    ids = reference.model.generate(**inputs, max_new_tokens=NEW_TOKEN_COUNT, do_sample=False)
    return str(reference.tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))


def check_langchain(url: str, model: str) -> list[bool]:
    reference = HFLM(model, device="cpu", dtype="float32")
    expected = [generate_greedy(reference, prompt) for prompt in PROMPTS]
    options: dict[str, Any] = {"api_key": "unused", "temperature": 0, "max_tokens": NEW_TOKEN_COUNT}
    llm = OpenAI(base_url=f"{url}/v1", **options)
    return [
        compare_values("LangChain invoke", [llm.invoke(prompt) for prompt in PROMPTS], expected),
        compare_values("LangChain batch", llm.batch(list(PROMPTS)), expected),
        compare_values("LangChain stream", ["".join(llm.stream(prompt)) for prompt in PROMPTS], expected),
    ]


def check_lm_eval(url: str, model: str, data: Path) -> list[bool]:
    options = {"base_url": f"{url}/v1/completions", "model": model, "max_length": CONTEXT_LENGTH}
    clients = {
        "huggingface tokenizer": LocalCompletionsAPI(tokenizer_backend="huggingface", **options),
        "remote tokenizer, batch of 4": LocalCompletionsAPI(tokenizer_backend="remote", batch_size=4, **options),
    }
    results = []
    for output_type in TASKS:
        reference = HFLM(model, device="cpu", dtype="float32", max_length=HF_MAX_LENGTHS[output_type])
        expected = evaluate_task(reference, output_type, data)
        for name, client in clients.items():
            actual = evaluate_task(client, output_type, data)
            results.append(compare_values(f"lm-eval {output_type}, {name}", actual, expected))
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="openai-community/gpt2", help="a Hub id or a directory")
    parser.add_argument("--binary", type=Path, default=ROOT / "build" / "gpt2")
    options = parser.parse_args()
    with start_server(options.binary.resolve(), options.model) as url, tempfile.TemporaryDirectory() as directory:
        data = Path(directory) / "records.jsonl"
        data.write_text("".join(json.dumps(record) + "\n" for record in [*RECORDS, NON_ASCII_RECORD]))
        results = check_langchain(url, options.model) + check_lm_eval(url, options.model, data)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
