"""Compares gpt2.harness with lm-evaluation-harness's own transformers model, on local tasks of each output type.

It needs lm-eval, accelerate and the installed gpt2 module. It exits with 1 if any request's response differs.
"""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import lm_eval
from gpt2.harness import HarnessModel
from lm_eval.models.huggingface import HFLM

STORY = " ".join(f"On day {day} the keeper counted {day * 7 % 31} boats in the harbour." for day in range(85))
RECORDS = [
    {"question": "The capital of France is", "choices": ["Paris", "a fish", "Rome, of course"], "label": 0},
    {"question": "Two and two make ", "choices": ["five", "four", "green"], "label": 1},
    {"question": "", "choices": ["Dogs barks.", "Dogs bark.", "Bark dogs the."], "label": 1},
    {"question": STORY + " Then it began to", "choices": ["rain", "harbour"], "label": 0},  # Longer than the context.
]
TASKS: dict[str, dict[str, Any]] = {
    "multiple_choice": {"doc_to_text": "{{question}}", "doc_to_choice": "choices", "doc_to_target": "label"},
    "loglikelihood_rolling": {"doc_to_text": "", "doc_to_target": "{{question}}{{choices[0]}}"},
    "generate_until": {
        "doc_to_text": "Q: {{question}}",
        "doc_to_target": "{{choices[label]}}",
        "generation_kwargs": {"until": ["\n\n", ","], "max_gen_toks": 12, "do_sample": False},
    },
}


def evaluate_task(model: Any, output_type: str, data: Path) -> list[Any]:
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}, "test_split": "test"}
    task = {"task": output_type, "output_type": output_type, **source, **TASKS[output_type]}
    samples = lm_eval.simple_evaluate(model=model, tasks=[task], bootstrap_iters=0)["samples"][output_type]
    flat = [answer for sample in samples for answer in sample["filtered_resps"]]
    return [part for answer in flat for part in (answer if isinstance(answer, tuple | list) else [answer])]


def is_close(actual: Any, expected: Any) -> bool:
    return math.isclose(actual, expected, abs_tol=1e-3) if isinstance(actual, float) else bool(actual == expected)


def main() -> int:
    name = sys.argv[1] if len(sys.argv) > 1 else "openai-community/gpt2"
    models = HarnessModel(name), HFLM(name, device="cpu", dtype="float32")
    mismatch_count = 0
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory) / "records.jsonl"
        data.write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
        for output_type in TASKS:
            pairs = list(zip(*(evaluate_task(model, output_type, data) for model in models), strict=True))
            mismatches = [(a, b) for a, b in pairs if not is_close(a, b)]
            max_error = max((abs(a - b) for a, b in pairs if isinstance(a, float)), default=0)
            print(f"{output_type}: {len(pairs)} values, max error {max_error:.1e}; mismatches: {mismatches}")
            mismatch_count += len(mismatches)
    return 1 if mismatch_count else 0


if __name__ == "__main__":
    sys.exit(main())
