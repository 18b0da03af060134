# Generated from the option declarations by `python -m gpt2.stubgen`. Do not edit.
# fmt: off
# ruff: noqa: UP043
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .model import Model
from .results import Atlas, Result

Path: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = Path | Iterable[Any]
TokenIds: TypeAlias = str | Iterable[int] | Iterable[Iterable[int]]
Indices: TypeAlias = int | str | Iterable[int | str]
ComponentValues: TypeAlias = Mapping[str, float] | str | Iterable[str]
TokenValues: TypeAlias = Mapping[int, float] | Mapping[str, float] | str | Iterable[str]
Steering: TypeAlias = Mapping[Any, ArrayLike | Path] | str | Iterable[str]
Hooks: TypeAlias = Mapping[Any, Callable[[NDArray[np.float32], NDArray[np.int64]], ArrayLike | None]]
LogitsProcessor: TypeAlias = Callable[[NDArray[np.int64], NDArray[np.float32]], ArrayLike | None]
Progress: TypeAlias = bool | Callable[[int, int], object]

def load(model: Path | None = None, *, adapter: Path | None = None, tokenizer: Path | None = None,
        revision: str | int | None = 'main', offline: bool | None = False, threads: int | None = None,
        precision: Literal['fp32', 'int16', 'int8'] | None = 'fp32',
        isa: Literal['auto', 'avx512', 'avx-vnni', 'avx2', 'neon', 'portable'] | None = 'auto',
        progress: Progress | None = None) -> Model:
    """Load a model, downloading it from the Hub on first use."""

class CommandMethods:
    def generate(self, text: Input | None = None, *, max_tokens: int | None = 64, samples: int | None = 1,
            beams: int | None = 1, length_penalty: float | None = 1.0, logprobs: int | None = None,
            truncate: bool | None = False, temperature: float | None = 0.8, top_k: int | None = 50,
            top_p: float | None = 1.0, min_p: float | None = 0.0, repetition_penalty: float | None = 1.0,
            presence_penalty: float | None = 0.0, frequency_penalty: float | None = 0.0,
            logit_bias: TokenValues | None = None, no_repeat_ngram: int | None = 0,
            logits_processor: LogitsProcessor | None = None, seed: int | None = None,
            stop: str | Iterable[str] | None = None, ban: str | Iterable[str] | None = None, min_tokens: int | None = 0,
            ignore_eos: bool | None = False, no_draft: bool | None = False, file: Path | None = None,
            ids: TokenIds | None = None, lines: bool | None = False, jsonl: bool | None = False,
            table: bool | None = False, field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None,
            raw: bool | None = False, bos: bool | None = False, no_special: bool | None = False,
            shard: str | None = None, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, hooks: Hooks | None = None, on_text: Callable[[str], object] | None = None,
            draft: bool | None = None, special: bool | None = None, progress: Progress | None = None) -> Any:
        """Generate text from a prompt."""
    def predict(self, text: Input | None = None, *, top: int | None = 10, positions: Indices | None = None,
            file: Path | None = None, ids: TokenIds | None = None, lines: bool | None = False,
            jsonl: bool | None = False, table: bool | None = False, field: str | int | None = None,
            quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False, bos: bool | None = False,
            no_special: bool | None = False, shard: str | None = None, window: int | None = None,
            stride: int | None = None, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, hooks: Hooks | None = None, special: bool | None = None,
            progress: Progress | None = None) -> Any:
        """List the most probable next tokens."""
    def params(self, tensors: bool | None = False, *, progress: Progress | None = None) -> Result:
        """Count the parameters of each layer."""
    def activations(self, text: Input | None = None, *, site: str | Iterable[str] | None = 'mlp_post',
            layers: Indices | None = None, neurons: Indices | None = None, heads: Indices | None = None,
            positions: Indices | None = None, top: int | None = None, by: Literal['token', 'word'] | None = 'token',
            group: str | Iterable[str] | None = None, join: str | None = None,
            pool: Literal['none', 'mean', 'max', 'last'] | None = None,
            dtype: Literal['float32', 'float16'] | None = 'float32', generate: int | None = 0,
            temperature: float | None = 0.8, top_k: int | None = 50, top_p: float | None = 1.0,
            min_p: float | None = 0.0, repetition_penalty: float | None = 1.0, presence_penalty: float | None = 0.0,
            frequency_penalty: float | None = 0.0, logit_bias: TokenValues | None = None,
            no_repeat_ngram: int | None = 0, logits_processor: LogitsProcessor | None = None, seed: int | None = None,
            stop: str | Iterable[str] | None = None, ban: str | Iterable[str] | None = None, min_tokens: int | None = 0,
            ignore_eos: bool | None = False, no_draft: bool | None = False, file: Path | None = None,
            ids: TokenIds | None = None, lines: bool | None = False, jsonl: bool | None = False,
            table: bool | None = False, field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None,
            raw: bool | None = False, bos: bool | None = False, no_special: bool | None = False,
            shard: str | None = None, window: int | None = None, stride: int | None = None,
            ablate: str | Iterable[str] | None = None, ablate_mean: str | Iterable[str] | None = None,
            set: ComponentValues | None = None, scale: ComponentValues | None = None, steer: Steering | None = None,
            strength: float | None = 1.0, at: Indices | None = None, at_field: str | int | None = None,
            reference: Input | None = None, atlas: Path | None = None, hooks: Hooks | None = None,
            draft: bool | None = None, special: bool | None = None, progress: Progress | None = None) -> Any:
        """Dump MLP activations, or those at another site."""
    def score(self, text: Input | None = None, *, by: Literal['text', 'token', 'word'] | None = 'text',
            group: str | Iterable[str] | None = None, join: str | None = None, prefix: str | None = None,
            prefix_field: str | int | None = None, no_bos: bool | None = False,
            context_tokens: int | Iterable[int] | None = None, choices: str | Iterable[str] | None = None,
            answer: str | int | None = None, answer_type: Literal['index', 'index1', 'text'] | None = None,
            normalize: Literal['none', 'tokens', 'characters'] | None = 'none', file: Path | None = None,
            ids: TokenIds | None = None, lines: bool | None = False, jsonl: bool | None = False,
            table: bool | None = False, field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None,
            raw: bool | None = False, bos: bool | None = None, no_special: bool | None = False,
            shard: str | None = None, window: int | None = None, stride: int | None = None,
            ablate: str | Iterable[str] | None = None, ablate_mean: str | Iterable[str] | None = None,
            set: ComponentValues | None = None, scale: ComponentValues | None = None, steer: Steering | None = None,
            strength: float | None = 1.0, at: Indices | None = None, at_field: str | int | None = None,
            reference: Input | None = None, atlas: Path | None = None, hooks: Hooks | None = None,
            special: bool | None = None, progress: Progress | None = None) -> Any:
        """Measure perplexity or surprisal, or compare choices."""
    def logits(self, text: Input | None = None, *, file: Path | None = None, ids: TokenIds | None = None,
            lines: bool | None = False, jsonl: bool | None = False, table: bool | None = False,
            field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False,
            bos: bool | None = False, no_special: bool | None = False, shard: str | None = None,
            window: int | None = None, stride: int | None = None, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, hooks: Hooks | None = None, special: bool | None = None,
            progress: Progress | None = None) -> Any:
        """Compute the logits after each token, as an array of [token, vocabulary]."""
    def tokenize(self, text: Input | None = None, *, file: Path | None = None, ids: TokenIds | None = None,
            lines: bool | None = False, jsonl: bool | None = False, table: bool | None = False,
            field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False,
            bos: bool | None = False, no_special: bool | None = False, shard: str | None = None,
            special: bool | None = None, progress: Progress | None = None) -> Any:
        """Convert text to tokens and token ids."""
    def detokenize(self, text: Input | None = None, *, file: Path | None = None, ids: TokenIds | None = None,
            lines: bool | None = False, jsonl: bool | None = False, table: bool | None = False,
            field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False,
            shard: str | None = None, progress: Progress | None = None) -> Any:
        """Convert token ids to text."""
    def bench(self, text: Input | None = None, *, cases: str | Iterable[str] | None = None, repeats: int | None = 3,
            no_draft: bool | None = False, file: Path | None = None, ids: TokenIds | None = None,
            lines: bool | None = False, jsonl: bool | None = False, table: bool | None = False,
            field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False,
            draft: bool | None = None, progress: Progress | None = None) -> Any:
        """Measure throughput beside this machine's roofline."""
    def scan(self, text: Input | None = None, *, examples: int | None = 8, keep_first: bool | None = False,
            merge: Path | Iterable[Path] | None = None, file: Path | None = None, ids: TokenIds | None = None,
            lines: bool | None = False, jsonl: bool | None = False, table: bool | None = False,
            field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False,
            bos: bool | None = False, no_special: bool | None = False, shard: str | None = None,
            window: int | None = None, stride: int | None = None, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, special: bool | None = None, progress: Progress | None = None) -> Atlas:
        """Collect each neuron's statistics and max-activating examples in an atlas."""
    def neuron(self, name: str | None = None, *, atlas: Path | None = None, find: str | None = None,
            promotes: str | None = None, unread: bool | None = False, layers: Indices | None = None,
            top: int | None = 10, progress: Progress | None = None) -> Result:
        """Show what a neuron promotes and what activates it, or search for neurons."""
    def explain(self, text: Input | None = None, *, top: int | None = 5, each: bool | None = False,
            every_position: bool | None = None, no_every_position: bool | None = False,
            target: str | Iterable[str] | None = None, versus: str | Iterable[str] | None = None,
            file: Path | None = None, ids: TokenIds | None = None, lines: bool | None = False,
            jsonl: bool | None = False, table: bool | None = False, field: str | int | None = None,
            quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False, bos: bool | None = False,
            no_special: bool | None = False, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, special: bool | None = None, progress: Progress | None = None) -> Any:
        """Logit lens and direct logit attribution over layers, heads and neurons."""
    def patch(self, text: Input | None = None, corrupt: str | Iterable[str] | None = None, *,
            over: Literal['layers', 'heads', 'neurons', 'mlps', 'tokens'] | None = 'layers',
            site: Literal['resid_pre', 'resid_mid', 'resid_post', 'attn_out', 'mlp_out'] | None = None,
            layers: Indices | None = None, positions: Indices | None = None,
            metric: Literal['logit', 'logprob', 'prob', 'kl'] | None = 'logit', to: str | Iterable[str] | None = None,
            each: bool | None = False, top: int | None = None, clean: Input | None = None,
            target: str | Iterable[str] | None = None, versus: str | Iterable[str] | None = None,
            file: Path | None = None, ids: TokenIds | None = None, lines: bool | None = False,
            jsonl: bool | None = False, table: bool | None = False, field: str | int | None = None,
            quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False, bos: bool | None = False,
            no_special: bool | None = False, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, layer: Indices | None = None, special: bool | None = None,
            progress: Progress | None = None) -> Any:
        """Activation patching and path patching between a clean and a corrupt prompt."""
    def attribute(self, text: Input | None = None, corrupt: str | Iterable[str] | None = None, *,
            over: Literal['layers', 'heads', 'neurons', 'mlps', 'tokens'] | None = 'neurons',
            site: Literal['resid_pre', 'resid_mid', 'resid_post', 'attn_out', 'mlp_out'] | None = None,
            layers: Indices | None = None, positions: Indices | None = None,
            metric: Literal['logit', 'logprob', 'prob', 'kl'] | None = 'logit', top: int | None = None,
            method: Literal['gradient', 'relp'] | None = None, seed: int | None = 0, clean: Input | None = None,
            target: str | Iterable[str] | None = None, versus: str | Iterable[str] | None = None,
            file: Path | None = None, ids: TokenIds | None = None, lines: bool | None = False,
            jsonl: bool | None = False, table: bool | None = False, field: str | int | None = None,
            quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False, bos: bool | None = False,
            no_special: bool | None = False, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, layer: Indices | None = None, special: bool | None = None,
            progress: Progress | None = None) -> Any:
        """Attribution patching: find the neurons or heads behind a behavior, and verify them."""
    def contrast(self, a: Input | None = None, b: Input | None = None, *, site: str | None = 'mlp_post',
            layers: Indices | None = None, pool: Literal['mean', 'max', 'last'] | None = 'mean', top: int | None = 10,
            lines: bool | None = False, jsonl: bool | None = False, table: bool | None = False,
            field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False,
            bos: bool | None = False, no_special: bool | None = False, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, hooks: Hooks | None = None, special: bool | None = None,
            progress: Progress | None = None) -> Result:
        """Find the neurons or the direction that separate two sets of documents."""
    def sublayer(self, part: str | None = None, rows: ArrayLike | Path | None = None, *,
            positions: Indices | None = None, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, reference: Input | None = None, atlas: Path | None = None,
            hooks: Hooks | None = None, progress: Progress | None = None) -> Result:
        """Run one MLP or attention sublayer on rows of the residual stream."""
    def gradients(self, text: Input | None = None, *, site: str | None = 'mlp_post', layers: Indices | None = None,
            metric: Literal['logit', 'logprob', 'prob', 'kl'] | None = 'logit',
            target: str | Iterable[str] | None = None, versus: str | Iterable[str] | None = None,
            file: Path | None = None, ids: TokenIds | None = None, lines: bool | None = False,
            jsonl: bool | None = False, table: bool | None = False, field: str | int | None = None,
            quoting: Literal['csv', 'none'] | None = None, raw: bool | None = False, bos: bool | None = False,
            no_special: bool | None = False, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, hooks: Hooks | None = None, special: bool | None = None,
            progress: Progress | None = None) -> Any:
        """Compute a metric, and its gradient with respect to the activations at a site."""
    def stream(self, text: Input | None = None, *, max_tokens: int | None = 64, samples: int | None = 1,
            beams: int | None = 1, length_penalty: float | None = 1.0, logprobs: int | None = None,
            truncate: bool | None = False, temperature: float | None = 0.8, top_k: int | None = 50,
            top_p: float | None = 1.0, min_p: float | None = 0.0, repetition_penalty: float | None = 1.0,
            presence_penalty: float | None = 0.0, frequency_penalty: float | None = 0.0,
            logit_bias: TokenValues | None = None, no_repeat_ngram: int | None = 0,
            logits_processor: LogitsProcessor | None = None, seed: int | None = None,
            stop: str | Iterable[str] | None = None, ban: str | Iterable[str] | None = None, min_tokens: int | None = 0,
            ignore_eos: bool | None = False, no_draft: bool | None = False, file: Path | None = None,
            ids: TokenIds | None = None, lines: bool | None = False, jsonl: bool | None = False,
            table: bool | None = False, field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None,
            raw: bool | None = False, bos: bool | None = False, no_special: bool | None = False,
            shard: str | None = None, ablate: str | Iterable[str] | None = None,
            ablate_mean: str | Iterable[str] | None = None, set: ComponentValues | None = None,
            scale: ComponentValues | None = None, steer: Steering | None = None, strength: float | None = 1.0,
            at: Indices | None = None, at_field: str | int | None = None, reference: Input | None = None,
            atlas: Path | None = None, hooks: Hooks | None = None, draft: bool | None = None,
            special: bool | None = None, progress: Progress | None = None) -> Generator[str, None, None]:
        """Like generate, but yield each new piece of text. The model runs only while a piece is awaited."""
    def iter_activations(self, text: Input | None = None, *, site: str | Iterable[str] | None = 'mlp_post',
            layers: Indices | None = None, neurons: Indices | None = None, heads: Indices | None = None,
            positions: Indices | None = None, top: int | None = None, by: Literal['token', 'word'] | None = 'token',
            group: str | Iterable[str] | None = None, join: str | None = None,
            pool: Literal['none', 'mean', 'max', 'last'] | None = None,
            dtype: Literal['float32', 'float16'] | None = 'float32', generate: int | None = 0,
            temperature: float | None = 0.8, top_k: int | None = 50, top_p: float | None = 1.0,
            min_p: float | None = 0.0, repetition_penalty: float | None = 1.0, presence_penalty: float | None = 0.0,
            frequency_penalty: float | None = 0.0, logit_bias: TokenValues | None = None,
            no_repeat_ngram: int | None = 0, logits_processor: LogitsProcessor | None = None, seed: int | None = None,
            stop: str | Iterable[str] | None = None, ban: str | Iterable[str] | None = None, min_tokens: int | None = 0,
            ignore_eos: bool | None = False, no_draft: bool | None = False, file: Path | None = None,
            ids: TokenIds | None = None, lines: bool | None = False, jsonl: bool | None = False,
            table: bool | None = False, field: str | int | None = None, quoting: Literal['csv', 'none'] | None = None,
            raw: bool | None = False, bos: bool | None = False, no_special: bool | None = False,
            shard: str | None = None, window: int | None = None, stride: int | None = None,
            ablate: str | Iterable[str] | None = None, ablate_mean: str | Iterable[str] | None = None,
            set: ComponentValues | None = None, scale: ComponentValues | None = None, steer: Steering | None = None,
            strength: float | None = 1.0, at: Indices | None = None, at_field: str | int | None = None,
            reference: Input | None = None, atlas: Path | None = None, hooks: Hooks | None = None,
            draft: bool | None = None, special: bool | None = None,
            progress: Progress | None = None) -> Generator[Any, None, None]:
        """Like activations, but read the input and yield each document's result lazily."""
