"""Log-probabilities, activations, greedy text and beams against transformers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cli_runner import format_ids_option
from session import ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE, Case, Session
from texts import CODE, SHORT_PROMPTS, STORY, make_prompts
from torch_model import SITES, TorchModel, gather_next_token_logprobs

GREEDY_ARGUMENTS = ["generate", "--temperature", "0", "--ignore-eos"]
NEW_TOKEN_COUNT = 64


def compare_tensors(
    session: Session, check: str, actual: Tensor, expected: Tensor, compute_float64: Callable[[], Tensor]
) -> None:
    """Passes within the tolerance, or else within twice PyTorch's own error against float64."""
    if actual.shape != expected.shape:
        raise RuntimeError(f"{check}: shape is {actual.shape}, expected {expected.shape}")
    if actual.numel() == 0:
        return
    error = (actual - expected).abs()
    passed, note = bool((error <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * expected.abs()).all()), ""
    if not passed:
        float64_values = compute_float64()
        gpt2_error, torch_error = (
            float((actual - float64_values).abs().max()),
            float((expected - float64_values).abs().max()),
        )
        passed = gpt2_error <= 2 * torch_error
        note = f"{len(actual)} rows, error against float64: gpt2 {gpt2_error:.1e}, PyTorch {torch_error:.1e}"
    session.add_result(check, actual.numel(), float(error.max()), passed, note)


def get_site_values(model: TorchModel, ids: list[int], site: str) -> Tensor:
    return (
        model.compute_attention_patterns(ids)
        if site == "attn_pattern"
        else model.record_activations(ids, [site] if site in SITES else [])[site]
    )


def compute_float64_values(model: TorchModel, ids: list[int], site: str) -> Tensor:
    return get_site_values(model.float64_model, ids, site)


def compute_float64_logprobs(model: TorchModel, ids: list[int]) -> Tensor:
    return gather_next_token_logprobs(model.float64_model.compute_logprobs(ids), ids)


def compare_greedy(session: Session, logits: Tensor, token_ids: list[int]) -> None:
    """Greedy outputs match if each of `token_ids` is PyTorch's argmax given the preceding tokens."""
    gaps = logits.max(-1).values - logits[torch.arange(len(token_ids)), torch.tensor(token_ids)]
    max_error = float(gaps.max())
    note = (
        f"diverges at new token {int(gaps.argmax())}, where the logits are {max_error:.1e} apart"
        if max_error > 0
        else ""
    )
    session.add_result(
        "greedy tokens (logit gap at divergence)", len(token_ids), max_error, max_error <= ABSOLUTE_TOLERANCE, note
    )


def check_prompt(session: Session, prompt: list[int]) -> None:
    model, cli, prompt_length = session.model, session.cli, len(prompt)
    new_ids = cli.run_json([*GREEDY_ARGUMENTS, "-n", str(NEW_TOKEN_COUNT), *format_ids_option(prompt)])["ids"]
    session.add_result("greedy tokens (logit gap at divergence)", 0, 0, len(new_ids) == NEW_TOKEN_COUNT)
    ids = prompt + new_ids
    activations = model.record_activations(ids[:-1][: model.context_length], ["mlp_post"])
    logits = model.unembed(activations["final_norm"][:, 0])
    step_logits = logits[prompt_length - 1 :]
    if len(ids) - 1 > model.context_length:  # A context shift keeps the most recent half.
        retained_count = model.context_length // 2
        shifted_states = model.compute_hidden_states(ids[model.context_length + 1 - retained_count : -1])[
            retained_count - 1 :
        ]
        step_logits = torch.cat([step_logits, model.unembed(shifted_states)])
    compare_greedy(session, step_logits, new_ids)

    actual = torch.tensor(cli.run_json(["score", *format_ids_option(prompt)])["logprobs"][1:])
    expected = gather_next_token_logprobs(logits[:prompt_length].log_softmax(-1), prompt)
    compare_tensors(session, "log-probabilities", actual, expected, partial(compute_float64_logprobs, model, prompt))
    actual = torch.from_numpy(cli.run_npy(["activations", *format_ids_option(prompt)]))
    compare_tensors(
        session,
        "mlp_post",
        actual,
        activations["mlp_post"][:prompt_length],
        partial(compute_float64_values, model, prompt, "mlp_post"),
    )


def check_sites(session: Session) -> None:
    model, text = session.model, SHORT_PROMPTS[3]
    ids = model.encode(text)
    for site in [*(site for site in SITES if site != "z"), "attn_pattern", "final_norm"]:
        arguments = ["activations", text, "--site", site]
        expected = get_site_values(model, ids, site)
        actual = torch.from_numpy(session.cli.run_npy(arguments))
        compare_tensors(session, "every site", actual, expected, partial(compute_float64_values, model, ids, site))
        columns = list(range(0, expected.shape[2], expected.shape[2] // 4 + 1))
        layers = sorted({0, expected.shape[1] // 2, expected.shape[1] - 1})
        arguments += ["--layers", ",".join(map(str, layers)), "--neurons", ",".join(map(str, columns))]
        subset = {"ids": ids, "values": expected[:, layers][:, :, columns].tolist()}
        session.check_case("every site", Case(arguments, subset, relative=RELATIVE_TOLERANCE), "activations")

    top_k = get_site_values(model, ids, "mlp_post").topk(3)
    expected_top_k = {"values": top_k.values.tolist(), "indices": top_k.indices.tolist()}
    case = Case(["activations", text, "--top", "3"], expected_top_k, relative=RELATIVE_TOLERANCE)
    session.check_case("strongest neurons", case, "activations")


def run_checks(session: Session) -> None:
    for prompt in make_prompts(session.model):
        check_prompt(session, prompt)
    check_sites(session)
    for text in [SHORT_PROMPTS[5], CODE, STORY]:
        ids = session.model.encode(text)
        expected = {"logprobs": [None, *gather_next_token_logprobs(session.model.compute_logprobs(ids), ids).tolist()]}
        session.check_case("log-probabilities", Case(["score", text], expected, relative=RELATIVE_TOLERANCE), "score")


def generate_reference(model: TorchModel, text: str, token_count: int, settings: dict[str, Any]) -> list[int]:
    prompt = torch.tensor([model.encode(text)])
    output = model.lm.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=token_count,
        do_sample=False,
        pad_token_id=model.eos_token_id,
        **settings,
    )
    ids: list[int] = output[0, prompt.shape[1] :].tolist()
    return ids[: ids.index(model.eos_token_id)] if model.eos_token_id in ids else ids


def run_search_checks(session: Session) -> None:
    """Checks beam search and penalties. `closing_prompt` makes EOS likely, so that the length penalty matters."""
    closing_prompt = "Thanks for reading, and see you"
    flags = {
        "num_beams": "--beams",
        "length_penalty": "--length-penalty",
        "repetition_penalty": "--repetition-penalty",
        "no_repeat_ngram_size": "--no-repeat-ngram",
    }
    searches: list[tuple[str, dict[str, Any]]] = [
        (SHORT_PROMPTS[2], {}),
        (SHORT_PROMPTS[3], {"repetition_penalty": 1.3}),
        (SHORT_PROMPTS[12], {"no_repeat_ngram_size": 2}),
        (SHORT_PROMPTS[2], {"num_beams": 4}),
        (SHORT_PROMPTS[6], {"num_beams": 2, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2}),
        *((closing_prompt, {"num_beams": 3, "length_penalty": penalty}) for penalty in (-1.0, 0.0, 0.6, 1.0, 2.0)),
        ("Follow me on Twitter", {"num_beams": 5, "length_penalty": 0.8}),
    ]
    for text, settings in searches:
        arguments = ["generate", text, "-n", "16", *(f"{flags[key]}={value}" for key, value in settings.items())]
        beams = "num_beams" in settings
        ids = generate_reference(session.model, text, 16, settings)
        expected = {"ids": ids, "finish": "length" if len(ids) == 16 else "eos"}
        case = Case(arguments if beams else [*arguments, "--temperature", "0"], expected)
        session.check_case("beams" if beams else "greedy with penalties", case, "generate")
