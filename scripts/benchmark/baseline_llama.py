"""llama.cpp through its C API. A setting names the attention and the cache type, as in `flash-f16` or `plain-f32`."""

from itertools import accumulate
from typing import Any

import llama_cpp
import numpy as np

from engine import EngineOptions, FloatArray, StepwiseEngine, TokenArray

CACHE_TYPES = {"f32": 0, "f16": 1}  # enum ggml_type
MAX_BATCH = 4096
MICRO_BATCH = 512
SENTENCE_CELLS = 128  # Large enough for one context to serve every batch of sentences.
CELL_PADDING = 256  # llama.cpp rounds every cache up to a multiple of this.


class BaselineEngine(StepwiseEngine):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        llama_cpp.llama_backend_init()
        path = options.weights / "model.gguf"
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {path.name}")
        self.vocab_size = options.read_config()["vocab_size"]
        self.batch = llama_cpp.llama_batch_init(MAX_BATCH, 0, 1)
        self.context: Any = None
        self.layout = (0, 0, False)
        self.position = 0
        self.version_text = f"llama-cpp-python {llama_cpp.__version__}"

    def reset(self, sequence_count: int, capacity: int) -> None:
        padded = -(-capacity // CELL_PADDING) * CELL_PADDING
        self._reset_context(sequence_count, sequence_count * padded, unified=False)

    def forward(self, ids: TokenArray, all_logits: bool = False) -> FloatArray:
        logits = self._decode(ids.tolist(), all_logits)
        self.position += ids.shape[1]
        return logits.reshape(len(ids), -1, self.vocab_size)

    def score(self, batch: list[list[int]]) -> float:
        """llama.cpp accepts ragged batches, so no padding is needed."""
        self._reset_context(len(batch), max(len(batch) * SENTENCE_CELLS, sum(map(len, batch))), unified=True)
        logits = self._decode(batch, all_logits=True)
        return self.sum_logprobs(np.split(logits, list(accumulate(map(len, batch)))[:-1]), batch)

    def _reset_context(self, sequence_count: int, cell_count: int, unified: bool) -> None:
        """Clear the KV cache. The context is recreated only when the layout changes, during warm-up."""
        self.position = 0
        if self.layout != (sequence_count, cell_count, unified):
            if self.context:
                llama_cpp.llama_free(self.context)
            attention, cache = self.options.setting.split("-")
            params = llama_cpp.llama_context_default_params()
            params.n_ctx, params.n_seq_max, params.kv_unified = cell_count, sequence_count, unified
            params.n_batch, params.n_ubatch = MAX_BATCH, MICRO_BATCH
            params.n_threads = params.n_threads_batch = self.options.threads
            params.flash_attn_type = int(attention == "flash")
            params.type_k = params.type_v = CACHE_TYPES[cache]
            self.context = llama_cpp.llama_init_from_model(self.model, params)
            if not self.context:
                raise RuntimeError("llama.cpp cannot create a context")
            self.layout = (sequence_count, cell_count, unified)
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)

    def _decode(self, sequences: list[list[int]], all_logits: bool) -> FloatArray:
        batch, size = self.batch, 0
        if sum(map(len, sequences)) > MAX_BATCH:
            raise ValueError(f"a batch holds at most {MAX_BATCH} tokens")
        for sequence, ids in enumerate(sequences):
            for offset, token in enumerate(ids):
                batch.token[size], batch.pos[size] = token, self.position + offset
                batch.n_seq_id[size], batch.seq_id[size][0] = 1, sequence
                batch.logits[size] = all_logits or offset == len(ids) - 1
                size += 1
        batch.n_tokens = size
        if status := llama_cpp.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        shape = (size if all_logits else len(sequences), self.vocab_size)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self.context), shape)
