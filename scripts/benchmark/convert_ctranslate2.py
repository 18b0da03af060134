"""Convert the checkpoint with CTranslate2's own converter."""

from pathlib import Path

from ctranslate2.converters import TransformersConverter

from checkpoint import Checkpoint


def convert(checkpoint: Checkpoint, precision: str, output_directory: Path) -> None:
    quantization = "float32" if precision == "fp32" else "int8_float32"
    TransformersConverter(str(checkpoint.directory)).convert(str(output_directory / "model"), quantization=quantization)
