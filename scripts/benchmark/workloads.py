"""The tasks' inputs: pairs of prompts, questions and sentences. They are the same in every run."""

import json
import math
import random
from pathlib import Path
from typing import Any

PAIR_COUNT = 100
QUESTION_COUNTS = {0: 24, 5: 5}  # Keyed by the few-shot example count.
CONTEXT_WORDS, ENDING_WORDS = 30, 6
NAMES = ("John", "Mary", "Tom", "Anna", "Paul", "Sarah", "Mark", "Laura", "James", "Alice", "David", "Emma")
LOCATIONS = ("store", "park", "school", "office", "garden", "station")
OBJECTS = ("book", "drink", "ring", "ball", "letter", "key")
TEMPLATES = (
    "When {0} and {1} went to the {location}, {2} gave a {object} to",
    "After {0} and {1} had lunch at the {location}, {2} handed the {object} to",
    "Then {0} and {1} walked to the {location}, and {2} decided to give a {object} to",
    "While {0} and {1} were working at the {location}, {2} passed a new {object} to",
)


def _make_prompt_pair(rng: random.Random, template: str) -> dict[str, Any]:
    names = rng.sample(NAMES, 2)
    giver, receiver = rng.sample(names, 2)
    words = {"location": rng.choice(LOCATIONS), "object": rng.choice(OBJECTS)}
    clean, corrupt = (template.format(*names, subject, **words) for subject in (giver, receiver))
    return {"clean": clean, "corrupt": corrupt, "target": f" {receiver}", "versus": f" {giver}"}


def _make_question(rng: random.Random, words: list[str], shot_count: int) -> dict[str, Any]:
    """Return a four-choice continuation question. No two questions share few-shot examples."""

    def sample_passage(count: int) -> str:
        start = rng.randrange(len(words) - count)
        return " ".join(words[start : start + count])

    parts = [*(sample_passage(CONTEXT_WORDS + ENDING_WORDS) for _ in range(shot_count)), sample_passage(CONTEXT_WORDS)]
    return {"context": "\n\n".join(parts), "endings": [f" {sample_passage(ENDING_WORDS)}" for _ in range(4)]}


def write_workloads(output_directory: Path, corpus: Path, size: float) -> None:
    rng, words = random.Random(1), corpus.read_text(encoding="utf-8").split()
    files = {
        "pairs": [
            _make_prompt_pair(rng, TEMPLATES[index % len(TEMPLATES)]) for index in range(math.ceil(PAIR_COUNT * size))
        ]
    }
    for shot_count, count in QUESTION_COUNTS.items():
        files[f"questions-{shot_count}"] = [
            _make_question(rng, words, shot_count) for _ in range(math.ceil(count * size))
        ]
    for name, records in files.items():
        (output_directory / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def read_workload(directory: Path, name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (directory / f"{name}.jsonl").read_text().splitlines()]


def select_heads(layer_count: int) -> list[tuple[int, int]]:
    """Return two (layer, head) pairs whose mean patching cost equals that of all heads."""
    late_layer = layer_count * 3 // 4
    return [(late_layer, 9), (layer_count - 1 - late_layer, 9)]
