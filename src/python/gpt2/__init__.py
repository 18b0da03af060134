"""Fast GPT-2 inference and interpretability on the CPU.

model = gpt2.load()
model.generate("The dog", max_tokens=7).text
"""

from ._core import Error
from .model import Model, load
from .results import Atlas, Record, Result, Results

__all__ = ["Atlas", "Error", "Model", "Record", "Result", "Results", "load"]
