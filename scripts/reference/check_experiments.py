"""Checks attribute, patch, explain, contrast and mean ablation on datasets against PyTorch hooks and autograd."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pair_experiment import Component, PairExperiment, Record, encode_answers
from session import Case, Session
from torch_model import ALL, Hook, gather_next_token_logprobs, make_affine_edit

CANDIDATE_COUNT = 100  # attribute patches this many of the largest estimates.

# The pairs differ in length, and in where they first differ.
PAIRS: list[Record] = [
    {"clean": "The keys on the desk", "corrupt": "The key on the desk", "target": " are", "versus": " is"},
    {"clean": "Ann and Tom left. Tom hit", "corrupt": "Ann and Tom left. Ann hit", "target": " Ann", "versus": " Tom"},
    {"clean": "We often", "corrupt": "He often", "target": [" have", " do"], "versus": [" has", " does", " is"]},
]
LONG_TARGETS: list[Record] = [
    {"clean": "Peru's capital is", "corrupt": "Chile's capital is", "target": " Lima, a", "versus": " Santiago"},
    {"clean": "I love New", "corrupt": "I love Los", "target": [" York City", " Zealand"], "versus": " Angeles Lakers"},
]
FRENCH = ["Le chat dort sur la table.", "Il pleut depuis hier", "Nous partons demain matin."]
ENGLISH = ["The cat sleeps on the table.", "It has rained since yesterday", "We leave tomorrow.", "Come in"]


def format_records(records: list[Record]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def compute_standard_error(values: Tensor) -> Tensor:
    error: Tensor = values.std(0) / len(values) ** 0.5
    return error


def sample_row(row: Tensor) -> dict[str, float]:
    """Returns the 3 largest-magnitude values and a strided sample by index, to keep the goldens small."""
    indices = {*row.abs().topk(min(3, len(row))).indices.tolist(), *range(0, len(row), 1 + len(row) // 4)}
    return {str(index): float(row[index]) for index in sorted(indices)}


def summarize_baseline(experiments: list[PairExperiment]) -> Record:
    clean = torch.stack([experiment.clean_value for experiment in experiments]).mean()
    corrupt = torch.stack([experiment.base_value * experiment.is_pair for experiment in experiments]).mean()
    metric = experiments[0].metric
    return {"pairs": len(experiments), f"clean_{metric}": float(clean), "gap": float(clean - corrupt)}


def check_attribute(session: Session, records: list[Record], options: list[str], **settings: Any) -> None:
    experiments = [PairExperiment(session.model, record, **settings) for record in records]
    over, expected = experiments[0].over, summarize_baseline(experiments)
    pair_estimates = [
        experiment.estimate_effects(over in {"mlps", "tokens"} and "gradient" not in options)
        for experiment in experiments
    ]
    min_length = min(item.shape[1] for item in pair_estimates)  # Positions are right-aligned.
    estimates = torch.stack([item[:, -min_length:] for item in pair_estimates]).mean(0)
    offset = min_length if any(item.shape[1] > min_length for item in pair_estimates) else 0
    order = estimates.abs().flatten().topk(min(CANDIDATE_COUNT, estimates.numel())).indices.tolist()
    candidates = [(index // min_length, index % min_length - offset) for index in order]
    effects = {
        item: torch.stack([experiment.compute_effect([item]) for experiment in experiments]) for item in candidates
    }
    top = sorted(candidates, key=lambda item: -abs(float(effects[item].mean())))[:2]
    expected["top"] = [
        {
            "layer": item[0],
            "index": item[1],
            "effect": float(effects[item].mean()),
            "standard_error": float(compute_standard_error(effects[item])) if len(experiments) > 1 else None,
        }
        for item in top
    ]
    joint_effect = float(torch.stack([experiment.compute_effect(top) for experiment in experiments]).mean())
    expected["together"] = [expected["top"][0]["effect"] / expected["gap"], joint_effect / expected["gap"]]
    expected["together_effect"] = {"1": joint_effect}
    arguments = ["attribute", "--jsonl", "--over", over, "--metric", experiments[0].metric, *options]
    expected["estimates"] = [sample_row(row) for row in estimates]
    session.check_case(
        f"attribute: {over}", Case([*arguments, "--top", "2"], expected, format_records(records)), "experiments"
    )
    all_estimates_case = Case([*arguments, "--top", "0"], {"estimates": estimates.tolist()}, format_records(records))
    session.check_case("attribute: every estimate", all_estimates_case)


def check_patch(
    session: Session, records: list[Record], components: list[Component], options: list[str], **settings: Any
) -> None:
    experiments = [PairExperiment(session.model, record, **settings) for record in records]
    receivers = options[options.index("--to") + 1].split(",") if "--to" in options else []
    layers = sorted({layer for layer, _ in components})
    expected = summarize_baseline(experiments)
    for component in components:
        effects = torch.stack(
            [
                experiment.compute_path_effect(component, receivers)
                if receivers
                else experiment.compute_effect([component])
                for experiment in experiments
            ]
        )
        mean = effects.mean()
        for key, value in [
            ("effect", mean),
            ("standard_error", compute_standard_error(effects)),
            ("recovered", mean / expected["gap"]),
        ]:
            expected.setdefault(key, {}).setdefault(str(layers.index(component[0])), {})[str(component[1])] = float(
                value
            )
    arguments = ["patch", "--jsonl", "--over", experiments[0].over, "--metric", experiments[0].metric, *options]
    arguments += ["--layers", ",".join(map(str, layers))]
    session.check_case(
        "patch: paths" if receivers else "patch: data sets",
        Case(arguments, expected, format_records(records)),
        "experiments",
    )


def check_explain(session: Session, options: list[str], edits: list[Hook]) -> None:
    model = session.model
    records = [{"text": pair["clean"], "target": pair["target"], "versus": pair["versus"]} for pair in PAIRS]
    norm, logits, contributions = model.transformer.ln_f, [], []
    for record in records:
        activations = model.record_activations(
            model.encode(record["text"]), ["resid_pre", "z", "mlp_out", "resid_post"], edits
        )
        last = {site: values[-1] for site, values in activations.items()}
        target, versus = ([ids[0] for ids in encode_answers(model, record, side)] for side in ("target", "versus"))
        direction = model.lm.lm_head.weight[target].mean(0) - model.lm.lm_head.weight[versus].mean(0)
        scaled_direction = direction * norm.weight / (last["resid_post"][-1].var(correction=0) + norm.eps).sqrt()
        outputs = [last["resid_pre"][0]]
        for layer, block in enumerate(model.transformer.h):
            heads = map(model.get_head_columns, range(model.head_count))
            outputs += [last["z"][layer, head] @ block.attn.c_proj.weight[head] for head in heads]
            outputs.append(last["mlp_out"][layer])
        contributions.append(torch.stack(outputs) @ (scaled_direction - scaled_direction.mean()))
        logits.append(norm(last["resid_post"]) @ direction)
    values, lens = torch.stack(contributions), torch.stack(logits)
    expected = {
        "logit": float(lens[:, -1].mean()),
        "standard_error": float(compute_standard_error(lens[:, -1])),
        "lens": {str(2 * layer + 2): {"logit": float(mean)} for layer, mean in enumerate(lens.mean(0))},
        "parts": {
            str(part): {
                "value": float(values[:, part].mean()),
                "standard_error": float(compute_standard_error(values[:, part])),
            }
            for part in range(values.shape[1])
            if part % (model.head_count + 1) == 0 or values[:, part].mean().abs() > 0.1
        },
    }
    session.check_case(
        "explain: data sets", Case(["explain", "--jsonl", *options], expected, format_records(records)), "experiments"
    )


def check_corpora(session: Session, layer: int) -> None:
    model = session.model
    sets = {"fr.txt": FRENCH, "en.txt": ENGLISH}
    write_commands = [
        ["detokenize", "--ids", ",".join(map(str, model.encode("\n".join(sets[name])))), "-o", name] for name in sets
    ]
    sites = ["z", "attn_out", "mlp_post", "mlp_out"]
    french, english = (
        [model.record_activations(model.encode(text), sites) for text in texts] for texts in sets.values()
    )
    pools: dict[str, Callable[[Tensor], Tensor]] = {
        "mean": lambda rows: rows[1:].mean(0),
        "max": lambda rows: rows[1:].amax(0),
        "last": lambda rows: rows[-1],
    }
    for pool, reduce in pools.items():
        a, b = (
            torch.stack([reduce(activations["mlp_post"][:, layer]) for activations in item])
            for item in (french, english)
        )
        options = ["--pool", pool, "--layers", str(layer)]
        pooled = Case(["activations", FRENCH[0], *options], {"values": [[sample_row(a[0])]]})
        session.check_case("activations: --pool", pooled, "experiments")
        difference = a.mean(0) - b.mean(0)
        best = int((difference / (a.var(0) + b.var(0)).sqrt()).abs().argmax())
        top = {"index": best, "mean_a": float(a[:, best].mean()), "mean_b": float(b[:, best].mean())}
        top["standard_error"] = float(compute_standard_error(a[:, best]).hypot(compute_standard_error(b[:, best])))
        expected = {"top": {"0": top}, "difference": [sample_row(difference)]}
        session.check_case(
            "contrast", Case(["contrast", *sets, *options], expected, before=write_commands), "experiments"
        )

    ids = model.encode(ENGLISH[0])
    for name, site, columns in [
        (f"{layer}.7", "mlp_post", slice(7, 8)),
        (f"head.{layer}.1", "z", model.get_head_columns(1)),
        (f"attn.{layer}", "attn_out", ALL),
        (f"mlp.{layer}", "mlp_out", ALL),
    ]:
        mean = torch.cat([activations[site][1:, layer, columns] for activations in french]).mean(0)
        logprobs = gather_next_token_logprobs(
            model.compute_logprobs(ids, [(site, layer, make_affine_edit(0, mean, columns))]), ids
        )
        arguments = ["score", ENGLISH[0], "--ablate-mean", name, "--reference", "fr.txt"]
        case = Case(arguments, {"logprobs": [None, *logprobs.tolist()]}, before=write_commands[:1])
        session.check_case("edits: --reference", case, "experiments")


def run_checks(session: Session) -> None:
    model = session.model
    model.lm.requires_grad_(False)
    late_layer, last = model.layer_count * 3 // 4, model.layer_count - 1
    edited = ["--scale", f"mlp.{late_layer}=0.5", "--ablate", f"head.{late_layer}.6"]
    edits: list[Hook] = [
        ("mlp_out", late_layer, make_affine_edit(0.5, 0)),
        ("z", late_layer, make_affine_edit(0, 0, model.get_head_columns(6))),
    ]
    texts = [{"text": pair["clean"], "target": pair["target"]} for pair in PAIRS[:2]]

    check_attribute(session, PAIRS, [], over="neurons")
    check_attribute(session, PAIRS, [], over="heads", metric="prob")
    check_attribute(session, PAIRS, [], over="mlps", metric="kl")
    check_attribute(session, PAIRS[:2], ["--method", "gradient"], over="tokens")
    check_attribute(session, LONG_TARGETS, [], over="heads", metric="logprob")
    check_attribute(
        session, PAIRS[:2], [*edited, "--positions", "last"], over="neurons", edits=edits, rows=slice(-1, None)
    )
    check_attribute(session, texts, [], over="neurons", metric="logprob")
    check_attribute(session, texts[:1], [], over="tokens")

    heads, mlps = (
        [(late_layer - 1, 6), (late_layer - 1, 10), (late_layer, 9)],
        [(0, 0), (late_layer - 1, 0), (late_layer, 0)],
    )
    check_patch(session, PAIRS, heads, [], over="heads", metric="prob")
    check_patch(session, PAIRS, mlps, edited, over="mlps", metric="kl", edits=edits)
    check_patch(session, LONG_TARGETS, mlps, [], over="mlps", metric="logprob")
    check_patch(session, PAIRS, heads, ["--to", "logits"], over="heads")
    check_patch(
        session, PAIRS[:2], heads, ["--to", f"head.{late_layer}.9.q,head.{last}.10.q,mlp.{late_layer}"], over="heads"
    )
    check_patch(session, PAIRS[:2], mlps, ["--to", f"head.{late_layer}.9.k,head.{late_layer}.6.k"], over="mlps")
    check_patch(
        session, PAIRS[:2], mlps, ["--to", f"head.{late_layer}.9.v,mlp.{last}", *edited], over="mlps", edits=edits
    )

    check_explain(session, [], [])
    check_explain(session, edited, edits)
    check_corpora(session, model.layer_count // 2)
