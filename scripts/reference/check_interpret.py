"""The logit lens, attribution, patching and neuron profiles against PyTorch hooks."""

from typing import Any

import torch
from torch import Tensor

from session import Case, Session
from texts import SHORT_PROMPTS
from torch_model import Hook, TorchModel

CLEAN = "When Mary and John left, John gave it to"
CORRUPT = "When Mary and John left, Mary gave it to"


def compute_logit_difference(logits: Tensor, target: int, versus: int | None) -> Tensor:
    return logits[..., target] - (logits.mean(-1) if versus is None else logits[..., versus])


def record_last_position(model: TorchModel, ids: list[int]) -> dict[str, Tensor]:
    sites = ["resid_pre", "z", "resid_mid", "mlp_post", "mlp_out", "resid_post"]
    return {site: values[-1] for site, values in model.record_activations(ids, sites).items()}


def compute_logit_lens(
    model: TorchModel, activations: dict[str, Tensor], target: int, versus: int | None
) -> list[dict[str, Any]]:
    steps = {"embeddings": activations["resid_pre"][0]}
    for layer in range(model.layer_count):
        steps |= {f"attn.{layer}": activations["resid_mid"][layer], f"mlp.{layer}": activations["resid_post"][layer]}
    logits = model.unembed(model.transformer.ln_f(torch.stack(list(steps.values()))))
    return [
        {
            "name": name,
            "logit": float(compute_logit_difference(row, target, versus)),
            "logprob": float(row.log_softmax(-1)[target]),
            "ids": row.topk(2).indices.tolist(),
        }
        for name, row in zip(steps, logits, strict=True)
    ]


def compute_logit_attribution(
    model: TorchModel, activations: dict[str, Tensor], target: int, versus: int | None
) -> list[dict[str, Any]]:
    """Direct logit attribution: each component's output passes through the final LayerNorm at a frozen scale."""
    norm = model.transformer.ln_f
    direction = compute_logit_difference(model.lm.lm_head.weight.T, target, versus)
    scale = (activations["resid_post"][-1].var(correction=0) + norm.eps).sqrt()

    def compute_direct_effect(output: Tensor) -> Tensor:
        result: Tensor = ((output - output.mean(-1, keepdim=True)) / scale * norm.weight) @ direction
        return result

    components: list[dict[str, Any]] = [
        {"name": "embeddings", "value": float(compute_direct_effect(activations["resid_pre"][0]))}
    ]
    biases = norm.bias @ direction
    for layer, block in enumerate(model.transformer.h):
        for head in range(model.head_count):
            columns = model.get_head_columns(head)
            output = activations["z"][layer, columns] @ block.attn.c_proj.weight[columns]
            components.append({"name": f"head.{layer}.{head}", "value": float(compute_direct_effect(output))})
        biases = biases + compute_direct_effect(block.attn.c_proj.bias)
        neuron_effects = compute_direct_effect(activations["mlp_post"][layer, :, None] * block.mlp.c_proj.weight)
        neurons = [
            {"name": f"{layer}.{i}", "value": float(neuron_effects[i])}
            for i in neuron_effects.abs().topk(2).indices.tolist()
        ]
        components.append(
            {
                "name": f"mlp.{layer}",
                "value": float(compute_direct_effect(activations["mlp_out"][layer])),
                "neurons": neurons,
            }
        )
    return [*components, {"name": "biases", "value": float(biases)}]


def check_explain(session: Session) -> None:
    model, text = session.model, SHORT_PROMPTS[2]
    activations = record_last_position(model, model.encode(text))
    logits = model.unembed(activations["final_norm"][0])
    (paris,), (london,) = model.encode(" Paris"), model.encode(" London")
    for options, target, versus in [
        (["--target", " Paris", "--versus", " London"], paris, london),
        ([], int(logits.argmax()), None),
    ]:
        arguments = ["explain", text, "--top", "2", *options]
        totals = {
            "target_id": target,
            "raw_logit": float(logits[target]),
            "logit": float(compute_logit_difference(logits, target, versus)),
        }
        session.check_case(
            "logit lens",
            Case(arguments, {**totals, "lens": compute_logit_lens(model, activations, target, versus)}),
            "explain",
        )
        session.check_case(
            "attribution",
            Case(arguments, {"parts": compute_logit_attribution(model, activations, target, versus)}),
            "explain",
        )


class ActivationPatcher:
    def __init__(self, model: TorchModel, edits: list[Hook]) -> None:
        self.model, self.edits = model, edits
        self.corrupt = model.encode(CORRUPT)
        sites = ["resid_pre", "z", "attn_out", "resid_mid", "mlp_post", "mlp_out", "resid_post"]
        self.clean = model.record_activations(model.encode(CLEAN), sites, edits)
        rows = model.lm.lm_head.weight
        self.direction = rows[model.encode(" Mary")[0]] - rows[model.encode(" John")[0]]
        self.clean_logit = float(self.clean["final_norm"][-1, 0] @ self.direction)
        self.corrupt_logit = self.compute_logit([])

    def compute_logit(self, hooks: list[Hook]) -> float:
        return float(self.model.compute_hidden_states(self.corrupt, [*self.edits, *hooks])[-1] @ self.direction)

    def compute_recovery(self, site: str, layer: int, rows: slice | int, columns: slice | int) -> float:
        def apply_patch(values: Tensor) -> None:
            values[rows, columns] = self.clean[site][rows, layer, columns]

        return (self.compute_logit([(site, layer, apply_patch)]) - self.corrupt_logit) / (
            self.clean_logit - self.corrupt_logit
        )

    def make_case(self, options: list[str], layers: list[int], recovered: list[Any]) -> Case:
        arguments = ["patch", "--clean", CLEAN, "--corrupt", CORRUPT, "--target", " Mary", "--versus", " John"]
        expected = {"clean_logit": self.clean_logit, "corrupt_logit": self.corrupt_logit, "recovered": recovered}
        return Case([*arguments, *options, "--layers", ",".join(map(str, layers))], expected)


def check_patch(session: Session) -> None:
    model, all_indices = session.model, slice(None)
    unedited = ActivationPatcher(model, [])
    late_layer = model.layer_count * 3 // 4
    positions = range(len(unedited.corrupt))
    for site in ["resid_pre", "attn_out", "resid_mid", "mlp_out", "resid_post"]:
        layers = [0, late_layer, model.layer_count - 1] if site == "resid_pre" else [late_layer - 1]
        grid = [
            [unedited.compute_recovery(site, layer, position, all_indices) for position in positions]
            for layer in layers
        ]
        session.check_case("patching: layers", unedited.make_case(["--site", site], layers, grid), "patch")

    edited = ActivationPatcher(
        model, [("mlp_out", layer, lambda values: values.mul_(0.5)) for layer in (1, late_layer)]
    )
    for patcher, options, rows in [
        (unedited, [], all_indices),
        (edited, ["--scale", "mlp.1=0.5", "--scale", f"mlp.{late_layer}=0.5", "--positions", "last"], slice(-1, None)),
    ]:
        layers = [late_layer - 1, late_layer]
        heads = [model.get_head_columns(head) for head in range(model.head_count)]
        grid = [[patcher.compute_recovery("z", layer, rows, columns) for columns in heads] for layer in layers]
        session.check_case("patching: heads", patcher.make_case(["--over", "heads", *options], layers, grid), "patch")

    # The neurons that differ most between the prompts, plus the first and last, in the second-to-last layer.
    layer = model.layer_count - 2
    difference = (model.record_activations(unedited.corrupt, ["mlp_post"])["mlp_post"] - unedited.clean["mlp_post"])[
        -1, layer
    ].abs()
    neurons = [0, *difference.topk(10).indices.tolist(), len(difference) - 1]
    sample = {str(neuron): unedited.compute_recovery("mlp_post", layer, slice(-2, None), neuron) for neuron in neurons}
    options = ["--over", "neurons", "--positions", f"{positions[-2]},last"]
    session.check_case("patching: neurons", unedited.make_case(options, [layer], [sample]), "patch")


def check_neuron(session: Session) -> None:
    model, neuron = session.model, 652
    layer = model.layer_count * 3 // 4
    block = model.transformer.h[layer]
    output = block.mlp.c_proj.weight[neuron]
    effects = model.unembed((output - output.mean()) * model.transformer.ln_f.weight)
    effects -= effects.mean()
    input_weights = block.mlp.c_fc.weight * block.ln_2.weight[:, None]
    input_weights -= input_weights.mean(0)
    cosines = torch.cosine_similarity(input_weights, input_weights[:, neuron, None], dim=0)
    cosines[neuron] = 0
    expected = {
        "promotes": [{"id": i, "value": float(effects[i])} for i in effects.topk(5).indices.tolist()],
        "suppresses": [{"id": i, "value": float(effects[i])} for i in (-effects).topk(5).indices.tolist()],
        "overlaps": [{"neuron": i, "cosine": float(cosines[i])} for i in cosines.abs().topk(5).indices.tolist()],
    }
    session.check_case("neuron profile", Case(["neuron", f"{layer}.{neuron}", "--top", "5"], expected), "explain")


def run_checks(session: Session) -> None:
    check_explain(session)
    check_patch(session)
    check_neuron(session)
