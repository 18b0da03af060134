"""Checks each intervention against the equivalent PyTorch hook."""

import torch

from session import Case, Session
from texts import SHORT_PROMPTS, STORY
from torch_model import Hook, gather_next_token_logprobs, make_affine_edit


def run_checks(session: Session) -> None:
    model, text = session.model, SHORT_PROMPTS[2] + " Paris"
    ids = model.encode(text)
    layer = model.layer_count * 3 // 4
    neuron = int(model.record_activations(ids, ["mlp_post"])["mlp_post"][1:, layer].sum(0).argmax())
    head = model.get_head_columns(model.head_count // 2)
    neuron_name, head_name = f"{layer}.{neuron}", f"head.{layer}.{model.head_count // 2}"
    baseline = gather_next_token_logprobs(model.compute_logprobs(ids), ids)

    def make_case(options: list[str], hooks: list[Hook]) -> Case:
        expected = gather_next_token_logprobs(model.compute_logprobs(ids, hooks), ids)
        if (expected - baseline).abs().max() < 5e-3:
            raise RuntimeError(f"{options} changes the log-probabilities by less than 5e-3")
        return Case(["score", text, *options], {"logprobs": [None, *expected.tolist()]})

    edits: list[tuple[list[str], list[Hook]]] = [
        (["--ablate", neuron_name], [("mlp_post", layer, make_affine_edit(0, 0, neuron))]),
        (["--ablate", f"mlp.{layer}"], [("mlp_out", layer, make_affine_edit(0, 0))]),
        (["--ablate", head_name], [("z", layer, make_affine_edit(0, 0, head))]),
        (["--ablate", f"attn.{layer}"], [("attn_out", layer, make_affine_edit(0, 0))]),
        (["--ablate", "mlp.0", "--at", "2-4"], [("mlp_out", 0, make_affine_edit(0, 0, rows=slice(2, 5)))]),
        (["--set", f"{neuron_name}=12.5"], [("mlp_post", layer, make_affine_edit(0, 12.5, neuron))]),
        (["--set", f"{head_name}=-0.5"], [("z", layer, make_affine_edit(0, -0.5, head))]),
        (["--scale", f"{neuron_name}=-3"], [("mlp_post", layer, make_affine_edit(-3, 0, neuron))]),
        (["--scale", f"{head_name}=4"], [("z", layer, make_affine_edit(4, 0, head))]),
        (
            ["--scale", "mlp.1=0.5", "--ablate", "attn.2"],
            [("mlp_out", 1, make_affine_edit(0.5, 0)), ("attn_out", 2, make_affine_edit(0, 0))],
        ),
    ]
    for options, hooks in edits:
        session.check_case(f"edits: {options[0]}", make_case(options, hooks), "edits")

    direction = [float(column * 7 % 5 - 2) for column in range(model.hidden_size)]
    steered = make_case(
        ["--steer", "2=direction.npy"], [("resid_post", 2, make_affine_edit(1, torch.tensor(direction)))]
    )
    steered.vectors = {"direction.npy": direction}
    session.check_case("edits: --steer", steered, "edits")

    corpus = STORY[:200]
    activations = model.record_activations(model.encode(corpus), ["mlp_post", "mlp_out"])
    means = {site: values[1:, layer].mean(0) for site, values in activations.items() if site != "final_norm"}
    for name, hook in [
        (neuron_name, ("mlp_post", layer, make_affine_edit(0, means["mlp_post"][neuron], neuron))),
        (f"mlp.{layer}", ("mlp_out", layer, make_affine_edit(0, means["mlp_out"]))),
    ]:
        mean_ablation = make_case(["--ablate-mean", name, "--atlas", "atlas.jsonl"], [hook])
        mean_ablation.before = [["scan", corpus, "-o", "atlas.jsonl"]]
        session.check_case("edits: --ablate-mean", mean_ablation, "edits")

    # During generation, an intervention must apply to the prompt, the draft model and every new token.
    hooks = [("mlp_out", 1, make_affine_edit(0.5, 0)), ("z", layer, make_affine_edit(0, 0, head))]
    generated_ids = list(ids)
    for _ in range(12):
        generated_ids.append(int(model.unembed(model.compute_hidden_states(generated_ids, hooks)[-1]).argmax()))
    arguments = ["generate", text, "-n", "12", "--temperature", "0", "--ignore-eos", "--scale", "mlp.1=0.5"]
    session.check_case(
        "edits: generating", Case([*arguments, "--ablate", head_name], {"ids": generated_ids[len(ids) :]}), "edits"
    )
