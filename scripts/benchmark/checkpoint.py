"""Read a GPT-2 checkpoint for the converters."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from engine import FloatArray


@dataclass(frozen=True)
class Checkpoint:
    directory: Path
    config: dict[str, Any]
    tensors: dict[str, FloatArray]

    @staticmethod
    def read(directory: Path) -> "Checkpoint":
        stored = load_file(directory / "model.safetensors")
        tensors = {name.removeprefix("transformer."): np.asarray(value, np.float32) for name, value in stored.items()}
        return Checkpoint(directory, json.loads((directory / "config.json").read_text()), tensors)

    def _read_tokenizer_model(self) -> Any:
        return json.loads((self.directory / "tokenizer.json").read_text(encoding="utf-8"))["model"]

    def read_vocabulary(self) -> list[str]:
        ids = self._read_tokenizer_model()["vocab"]
        return sorted(ids, key=ids.get)

    def read_merges(self) -> list[str]:
        return [pair if isinstance(pair, str) else " ".join(pair) for pair in self._read_tokenizer_model()["merges"]]
