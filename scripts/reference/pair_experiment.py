"""Activation, attribution and path patching on one prompt pair, with PyTorch hooks and autograd."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_model import ALL, Hook, TorchModel, make_affine_edit

Record = dict[str, Any]
Component = tuple[int, int]  # A layer and an index.

SITE_BY_AXIS = {"neurons": "mlp_post", "heads": "z", "mlps": "mlp_out", "tokens": "resid_pre"}


def encode_answers(model: TorchModel, record: Record, side: str) -> list[list[int]]:
    texts = record.get(side, [])
    return [model.encode(text) for text in ([texts] if isinstance(texts, str) else texts)]


@contextmanager
def apply_relp_rules(model: TorchModel) -> Iterator[None]:
    """RelP: no gradient flows through a norm's divisor, or through GELU(x) / x."""

    def norm(module: Any, inputs: Any, _output: Any) -> Any:
        centered = inputs[0] - inputs[0].mean(-1, keepdim=True)
        return (
            centered / (centered.square().mean(-1, keepdim=True) + module.eps).sqrt().detach() * module.weight
            + module.bias
        )

    def gelu(_module: Any, inputs: Any, output: Any) -> Any:
        return inputs[0] * (output / inputs[0]).nan_to_num(0.5).detach()

    with ExitStack() as stack:
        for name, module in model.transformer.named_modules():
            if "ln_" in name or name.endswith(".act"):
                stack.enter_context(module.register_forward_hook(norm if "ln_" in name else gelu))
        yield


@dataclass
class PairExperiment:
    """One prompt pair. Without a corrupt prompt, components are zero-ablated."""

    model: TorchModel
    record: Record
    over: str
    metric: str = "logit"
    edits: Sequence[Hook] = ()
    rows: slice = field(default_factory=lambda: ALL)

    def __post_init__(self) -> None:
        self.site = SITE_BY_AXIS[self.over]
        self.is_pair = "corrupt" in self.record
        self.clean = self.model.encode(self.record.get("clean") or self.record["text"])
        self.base = self.model.encode(self.record["corrupt"]) if self.is_pair else self.clean
        self.activation_cache: dict[tuple[int, ...], Tensor] = {}
        self.base_value = self.compute_metric(lambda continuation: self.run(self.base + continuation))
        self.clean_value = self.compute_metric(lambda continuation: self.run(self.clean + continuation))

    def run(self, ids: list[int], hooks: Sequence[Hook] = ()) -> Tensor:
        return self.model.compute_hidden_states(ids, [*self.edits, *hooks])

    def get_activations(self, ids: list[int]) -> Tensor:
        if tuple(ids) not in self.activation_cache:
            with torch.no_grad():
                self.activation_cache[tuple(ids)] = self.model.record_activations(ids, [self.site], self.edits)[
                    self.site
                ]
        return self.activation_cache[tuple(ids)]

    def get_patch_source(self, continuation: list[int]) -> Tensor:
        return self.get_activations(self.clean + continuation) * self.is_pair

    def compute_metric(self, run: Callable[[list[int]], Tensor]) -> Tensor:
        """`run` returns the final hidden states for the prompt followed by a prefix of an answer."""
        sides = [encode_answers(self.model, self.record, side) for side in ("target", "versus")]
        continuations = {tuple(answer[:-1]) for side in sides for answer in side} or {()}
        logits = {
            continuation: self.model.unembed(run(list(continuation))[len(self.base) - 1 :]).double()
            for continuation in continuations
        }
        if self.metric == "kl":
            clean = self.model.unembed(self.run(self.clean)[-1]).double().log_softmax(-1)
            return (clean.exp() * (clean - logits[()][0].log_softmax(-1))).sum()
        if self.metric == "logit":
            last = logits[()][0]
            target, versus = (last[[answer[0] for answer in side] or ALL].mean() for side in sides)
            return target - versus
        totals = [
            torch.stack([logits[tuple(a[:-1])].log_softmax(-1)[range(len(a)), a].sum() for a in side]).logsumexp(0)
            for side in sides
            if side
        ]
        totals = [total.exp() if self.metric == "prob" else total for total in totals]
        return totals[0] - sum(totals[1:])

    def make_patch_hooks(self, components: Sequence[Component], continuation: list[int]) -> list[Hook]:
        hooks: list[Hook] = []
        for layer, index in components:
            rows = slice(index, index + 1 or None) if self.over == "tokens" else self.rows
            columns = {"neurons": slice(index, index + 1), "heads": self.model.get_head_columns(index)}.get(
                self.over, ALL
            )
            hooks.append(
                (
                    self.site,
                    layer,
                    make_affine_edit(0, self.get_patch_source(continuation)[rows, layer, columns], columns, rows),
                )
            )
        return hooks

    def compute_effect(self, components: Sequence[Component]) -> Tensor:
        patched = self.compute_metric(
            lambda continuation: self.run(self.base + continuation, self.make_patch_hooks(components, continuation))
        )
        return patched - self.base_value if self.is_pair else self.base_value - patched

    def estimate_effects(self, relp: bool) -> Tensor:
        """Returns the attribution patching estimates as [layer][component]."""
        probes: list[tuple[Tensor, Tensor]] = []  # (zero tensor added to the site, patch delta)

        def run(continuation: list[int]) -> Tensor:
            difference = self.get_patch_source(continuation) - self.get_activations(self.base + continuation)
            probe = torch.zeros_like(difference, requires_grad=True)
            probes.append((probe, difference if self.is_pair else -difference))
            adders = [partial(torch.Tensor.add_, other=probe[:, layer]) for layer in range(self.model.layer_count)]
            return self.run(self.base + continuation, [(self.site, layer, add) for layer, add in enumerate(adders)])

        with torch.enable_grad(), apply_relp_rules(self.model) if relp else ExitStack():
            gradients = torch.autograd.grad(self.compute_metric(run), [probe for probe, _ in probes])
        terms = [gradient * difference for gradient, (_, difference) in zip(gradients, probes, strict=True)]
        if self.over == "tokens":
            return terms[0][:, 0].sum(-1)[None]
        total = torch.cat([term[self.rows] for term in terms]).sum(0)
        component_count = {"neurons": total.shape[1], "heads": self.model.head_count, "mlps": 1}[self.over]
        return total.view(self.model.layer_count, component_count, -1).sum(-1)

    def compute_path_effect(self, component: Component, receivers: list[str]) -> Tensor:
        """Path patching: only `receivers` read the change in the output of the component's sublayer."""
        site = "attn_out" if self.over == "heads" else "mlp_out"
        before, after = (
            self.model.record_activations(self.base, [site], [*self.edits, *hooks])[site][:, component[0]]
            for hooks in ([], self.make_patch_hooks([component], []))
        )
        streams: dict[tuple[str, int], Tensor] = {}

        def record_values(key: tuple[str, int], values: Tensor) -> None:
            streams[key] = values + after - before

        def apply_path_patch(name: str, _module: Any, _inputs: Any, output: Tensor) -> None:
            kind, layer, *rest = name.split(".")
            block = self.model.transformer.h[int(layer)]
            if kind == "mlp":
                output[0] = block.ln_2.forward(streams["resid_mid", int(layer)])
                return
            activations = block.attn.c_attn.forward(block.ln_1(streams["resid_pre", int(layer)]))
            columns = self.model.get_head_columns(int(rest[0]) + self.model.head_count * "qkv".index(rest[1]))
            output[0, :, columns] = activations[:, columns]

        hooks: list[Hook] = []
        with ExitStack() as stack:
            for name in receivers:
                if name == "logits":
                    hooks.append(("resid_post", self.model.layer_count - 1, make_affine_edit(1, after - before)))
                    continue
                layer, is_mlp = int(name.split(".")[1]), name.startswith("mlp")
                if layer > component[0] or (layer == component[0] and is_mlp and self.over == "heads"):
                    key = ("resid_mid" if is_mlp else "resid_pre", layer)
                    hooks.append((*key, partial(record_values, key)))
                    module = self.model.transformer.h[layer].get_submodule("ln_2" if is_mlp else "attn.c_attn")
                    stack.enter_context(module.register_forward_hook(partial(apply_path_patch, name)))
            return self.compute_metric(lambda _: self.run(self.base, hooks)) - self.base_value
