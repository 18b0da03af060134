"""The tasks in transformers, optimized: no weight gradients, no unused logits and no redundant layers."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import orjson
import torch
import transformers

from baseline_transformers import load_model
from catalog import LOOP_NEW_TOKENS
from command_cases import LARGE, OUTPUT_STEM, remove_outputs
from engine import TEMPERATURE, TOP_K, EngineOptions, pad_batch
from records import Result, measure_seconds
from tasks import AttributionTasks
from throughput import SENTENCE_BATCH_SIZE


@contextmanager
def _capture_inputs(modules: list[Any]) -> Iterator[list[Any]]:
    activations: list[Any] = []
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(lambda _module, inputs: activations.append(inputs[0])))
        yield activations


class Tasks(AttributionTasks):
    def __init__(self, options: EngineOptions, inputs: Path, work_directory: Path) -> None:
        auto_tokenizer: Any = transformers.AutoTokenizer
        self.tokenizer = auto_tokenizer.from_pretrained(options.model)
        super().__init__(options, inputs, work_directory, self.tokenizer.encode)
        self.model = load_model(options).requires_grad_(False)
        self.transformer = self.model.transformer
        self.mlp_outputs = [block.mlp.c_proj for block in self.transformer.h]
        self.version_text = f"transformers {transformers.__version__} on PyTorch {torch.__version__.partition('+')[0]}"
        self.work_directory = work_directory

    def measure(self, case: str) -> Result:
        """The whole-process cases are timed warm: without imports, and with the model and the tokenizer loaded."""
        backend, directory = self.tokenizer.backend_tokenizer, self.work_directory
        actions: dict[str, Callable[[], object]] = {
            "dump-960": self._dump_activations,
            "tokenize-corpus": lambda: orjson.dumps(backend.encode((directory / "corpus.txt").read_text()).ids),
            "detokenize-corpus": lambda: backend.decode(json.loads((directory / "corpus.json").read_bytes())["ids"]),
        }
        if case not in actions:
            return super().measure(case)
        if case not in self.warm_cases:
            self.warm_cases.add(case)
            actions[case]()
        remove_outputs(directory)
        return Result(measure_seconds(actions[case]), details={"version": self.version_text})

    def _dump_activations(self) -> None:
        values = torch.stack(self.record_activations((self.work_directory / f"{LARGE}.txt").read_text()), dim=2)[0]
        text = orjson.dumps({"values": values.numpy()}, option=orjson.OPT_SERIALIZE_NUMPY)
        (self.work_directory / f"{OUTPUT_STEM}.json").write_bytes(text)

    def _compute_logit_difference(self, normed: Any, batch: dict[str, Any]) -> Any:
        target, versus = (self.transformer.wte.weight[torch.tensor(batch[name])[:, 0]] for name in ("target", "versus"))
        return (normed[:, -1] * (target - versus)).sum()

    def _run_forward(self, ids: list[list[int]]) -> Any:
        embedded = self.transformer.wte(torch.tensor(ids)).requires_grad_(torch.is_grad_enabled())
        return self.transformer(inputs_embeds=embedded, use_cache=False).last_hidden_state

    def estimate_effects(self, batch: dict[str, Any]) -> Any:
        with _capture_inputs(self.mlp_outputs) as clean:
            self._run_forward(batch["clean"])
        with torch.enable_grad(), _capture_inputs(self.mlp_outputs) as corrupt:
            gradients = torch.autograd.grad(
                self._compute_logit_difference(self._run_forward(batch["corrupt"]), batch), corrupt
            )
        return torch.stack([((a - b) * g).sum((0, 1)) for a, b, g in zip(clean, corrupt, gradients, strict=True)])

    def build_head_patcher(self, batch: dict[str, Any]) -> Callable[[int, int], float]:
        blocks, head_size = list(self.transformer.h), self.config["n_embd"] // self.config["n_head"]
        with _capture_inputs([block.attn.c_proj for block in blocks]) as clean:
            self._run_forward(batch["clean"])
        with _capture_inputs(blocks) as residuals:
            unpatched = self._compute_logit_difference(self._run_forward(batch["corrupt"]), batch)

        def compute_effect(layer: int, head: int) -> float:
            columns = slice(head * head_size, (head + 1) * head_size)

            def patch(_module: Any, inputs: Any) -> None:
                inputs[0][..., columns] = clean[layer][..., columns]

            hidden_states = residuals[layer]
            with blocks[layer].attn.c_proj.register_forward_pre_hook(patch):
                for block in blocks[layer:]:
                    hidden_states = block(hidden_states)
            return float(
                self._compute_logit_difference(self.transformer.ln_f(hidden_states[:, -1:]), batch) - unpatched
            )

        return compute_effect

    def generate(self, prompt: str) -> object:
        lengths = {"min_new_tokens": LOOP_NEW_TOKENS, "max_new_tokens": LOOP_NEW_TOKENS}
        inputs = self.tokenizer(prompt, return_tensors="pt")
        ids = self.model.generate(**inputs, **lengths, do_sample=True, temperature=TEMPERATURE, top_k=TOP_K)
        return self.tokenizer.decode(ids[0])

    def record_activations(self, prompt: str) -> list[Any]:
        with _capture_inputs(self.mlp_outputs) as values:
            self._run_forward([self.tokenizer.encode(prompt)])
        return values

    def iterate_activations(self, sentences: list[str]) -> Iterator[object]:
        ordered = sorted(self.tokenizer(sentences)["input_ids"], key=len)
        for start in range(0, len(ordered), SENTENCE_BATCH_SIZE):
            batch = ordered[start : start + SENTENCE_BATCH_SIZE]
            with _capture_inputs(self.mlp_outputs) as layers:
                self._run_forward(pad_batch(batch).tolist())
            for index, ids in enumerate(batch):
                yield torch.stack([layer[index, : len(ids)] for layer in layers], dim=1).numpy()
