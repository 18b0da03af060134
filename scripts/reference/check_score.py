"""Checks sliding windows, prefixes, multiple choice and word surprisal."""

import importlib.util
import json
import math
from typing import Any

import torch

from cli_runner import format_ids_option
from session import ABSOLUTE_TOLERANCE, Case, Session
from texts import SENTENCES, STORY, make_shuffled_story
from torch_model import TorchModel, gather_next_token_logprobs


def score_sliding_windows(model: TorchModel, ids: list[int], window: int, stride: int) -> dict[str, Any]:
    """Each token is scored by the first window that contains it at a position greater than 0."""
    logprobs: list[float | None] = [None] * len(ids)
    for start in range(0, len(ids), stride):
        window_ids = ids[start : start + window]
        for position, value in enumerate(
            gather_next_token_logprobs(model.compute_logprobs(window_ids), window_ids).tolist(), start + 1
        ):
            if logprobs[position] is None:
                logprobs[position] = value
        if start + window >= len(ids):
            break
    return {"logprobs": logprobs}


def check_windows(session: Session) -> None:
    model = session.model
    text = STORY[:200]
    ids = model.encode(text)
    for window, stride in [(16, 8), (16, 16), (16, 15), (17, 5), (len(ids) - 1, len(ids) - 1)]:
        arguments = ["score", text, "--window", str(window), "--stride", str(stride)]
        session.check_case(
            "scores across windows", Case(arguments, score_sliding_windows(model, ids, window, stride)), "score"
        )
    expected = score_sliding_windows(model, [model.eos_token_id, *ids], 21, 10)
    session.check_case("scores across windows", Case(["score", text, "--bos", "--window", "21"], expected), "score")
    long_ids = make_shuffled_story(model, model.context_length + 70)
    expected = score_sliding_windows(model, long_ids, model.context_length, model.context_length // 2)
    session.check_case("scores across windows", Case(["score", *format_ids_option(long_ids)], expected))

    # A position's activations come from the first window that contains it.
    window_values = [
        model.record_activations(ids[start : start + 16], ["mlp_post"])["mlp_post"]
        for start in range(0, len(ids) - 8, 8)
    ]
    reference = torch.cat([window_values[0], *(window_activations[8:] for window_activations in window_values[1:])])
    error = float(
        (torch.from_numpy(session.cli.run_npy(["activations", text, "--window", "16"])) - reference).abs().max()
    )
    session.add_result("activations across windows", reference.numel(), error, error <= ABSOLUTE_TOLERANCE)


def check_prefix(session: Session) -> None:
    prefix, text = "The keys to the cab", "inet are here"
    context, continuation = session.model.encode(prefix), session.model.encode(text)
    logprobs = gather_next_token_logprobs(
        session.model.compute_logprobs(context + continuation), context + continuation
    )[-len(continuation) :]
    expected = {"ids": context + continuation, "logprobs": [None] * len(context) + logprobs.tolist()}
    case = Case(["score", text, "--prefix", prefix, "--join", ""], expected)
    session.check_case("scores after a prefix", case, "score")


def score_choices(model: TorchModel, context: list[int], texts: list[str]) -> list[dict[str, Any]]:
    choices = []
    for text in texts:
        continuation = model.encode(text)
        logprobs = gather_next_token_logprobs(model.compute_logprobs(context + continuation), context + continuation)[
            -len(continuation) :
        ]
        choices.append({"ids": continuation, "logprob": float(logprobs.sum())})
    return choices


def check_choices(session: Session) -> None:
    model = session.model
    record = {"good": "The keys to the cabinet are here.", "bad": "The keys to the cabinet is here."}
    choices = score_choices(model, [model.eos_token_id], list(record.values()))
    best = int(choices[1]["logprob"] > choices[0]["logprob"])
    expected = {"choices": choices, "best": best, "correct": best == 0}
    arguments = ["score", "--jsonl", "--choices", "good,bad", "--answer", "0"]
    session.check_case("choices", Case(arguments, expected, json.dumps(record)), "score")

    context, endings = "She was thirsty, so she drank", ["it", "a glass of water", "enthusiastically everything"]
    choices = score_choices(model, model.encode(context), [" " + ending for ending in endings])
    lengths = {
        "none": [1] * len(endings),
        "tokens": [len(choice["ids"]) for choice in choices],
        "characters": [len(ending) for ending in endings],
    }
    question = json.dumps({"context": context, "endings": endings, "label": 1})
    for name, divisors in lengths.items():
        normalized_logprobs = [choice["logprob"] / divisor for choice, divisor in zip(choices, divisors, strict=True)]
        best = normalized_logprobs.index(max(normalized_logprobs))
        arguments = ["score", "--jsonl", "--prefix-field", "context", "--choices", "endings", "--answer", "label"]
        expected = {"choices": choices, "best": best, "correct": best == 1}
        session.check_case("choices", Case([*arguments, "--normalize", name], expected, question), "score")


def check_groups(session: Session) -> None:
    spans = ["The old man", "the", "boats,", "she said."]
    table = "story\tword\n" + "".join(f"1\t{span}\n" for span in spans)
    arguments = ["score", "--table", "--field", "word", "--group", "story"]
    session.check_case("a table's units", Case(arguments, {"words": score_words(session.model, spans)}, table), "score")


def score_words(model: TorchModel, words: list[str]) -> list[dict[str, Any]]:
    """Pimentel and Meister (2024), for words or regions with single spaces between them."""
    word_tokens = [model.encode(" " * (index > 0) + word) for index, word in enumerate(words)]
    ids = [model.eos_token_id, *(token for token_ids in word_tokens for token in token_ids)]
    logprobs = model.compute_logprobs(ids).double()
    space_prefixed = torch.zeros(logprobs.shape[1], dtype=torch.bool)
    space_prefixed[[token for name, token in model.tokenizer.get_vocab().items() if name.startswith("Ġ")]] = True
    boundary_logprobs = torch.logaddexp(logprobs[:, space_prefixed].logsumexp(-1), logprobs[:, model.eos_token_id])
    surprisals = -gather_next_token_logprobs(logprobs, ids)
    rows, start = [], 0
    for word, token_ids in zip(words, word_tokens, strict=True):
        end = start + len(token_ids)
        uncorrected = surprisals[start:end].sum()
        corrected = (
            uncorrected
            - boundary_logprobs[end]
            + (boundary_logprobs[start] if start else logprobs[0, ~space_prefixed].logsumexp(-1))
        )
        bits = {"surprisal_bits": uncorrected, "surprisal_corrected_bits": corrected}
        rows.append({"word": word, **{name: float(nats) / math.log(2) for name, nats in bits.items()}})
        start = end
    return rows


def check_wordsprobability(session: Session) -> None:
    """Runs wordsprobability's own code on the model under test, if it is installed."""
    if importlib.util.find_spec("wordsprobability") is None:
        print("skip wordsprobability is not installed")
        return
    package = importlib.import_module("wordsprobability")
    model = session.model
    loader = {"_initialise_model": lambda _self: (model.lm, model.tokenizer)}
    package.models.MODELS["under-test"] = type("UnderTest", (package.models.EnglishGpt2Small,), loader)
    table = package.get_surprisal_per_word("\n".join(SENTENCES), "under-test")

    # For a first word, the package counts EOS twice among the tokens that do not start with a space.
    first = model.compute_logprobs([model.eos_token_id])[0].exp()
    space_prefixed = [token for name, token in model.tokenizer.get_vocab().items() if name.startswith("Ġ")]
    double_count_bits = math.log2(1 + float(first[model.eos_token_id] / (1 - first[space_prefixed].sum())))
    note = f"the package counts EOS twice for a first word; subtracted {double_count_bits:.1e} bits"
    session.add_result("corrected surprisal: wordsprobability", 0, 0, True, note)
    for index, sentence in enumerate(SENTENCES):
        bits = [float(nats) / math.log(2) for nats in table.loc[index]["surprisal"]]
        bits[0] -= double_count_bits
        expected = {"words": [{"surprisal_corrected_bits": value} for value in bits]}
        session.check_case("corrected surprisal: wordsprobability", Case(["score", sentence, "--by", "word"], expected))


def run_checks(session: Session) -> None:
    check_windows(session)
    check_prefix(session)
    for sentence in SENTENCES:
        case = Case(["score", sentence, "--by", "word"], {"words": score_words(session.model, sentence.split(" "))})
        session.check_case("word surprisal: the formula", case, "score")
    check_choices(session)
    check_groups(session)
    check_wordsprobability(session)
