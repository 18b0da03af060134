"""Token ids against the tokenizers package."""

import random
from pathlib import Path

import unicodedata2

from cli_runner import format_jsonl
from session import Case, Session
from texts import CODE, SHORT_PROMPTS

# Strings that the pre-tokenizer regex treats specially, and near misses.
EDGE_CASE_FRAGMENTS = [
    *("'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'", "’s", "<|endoftext|>", "<|endoftext|", "##", " the"),
    *(" ", " ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\x00", "\x0b", "\x1c", "\x1f", "\x85", "\xa0", "\u1680"),
    *("\u180e", "\u2003", "\u200b", "\u2028", "\u3000", "\ufeff", "\u0301", "²", "Ⅷ", "٣"),
]


def make_random_strings(count: int) -> list[str]:
    """Seeded mixtures of ASCII, EDGE_CASE_FRAGMENTS and any character that Unicode 15 assigns."""
    by_category: dict[str, list[str]] = {}
    for character in map(chr, range(0x110000)):
        by_category.setdefault(unicodedata2.category(character), []).append(character)
    del by_category["Cn"], by_category["Cs"]
    groups = list(by_category.values())
    non_private = [character for name, group in by_category.items() if name != "Co" for character in group]
    printable = [chr(code) for code in range(32, 127)]
    rng = random.Random(15)

    def sample_fragment() -> str:
        return rng.choice(rng.choice([printable, EDGE_CASE_FRAGMENTS, non_private, rng.choice(groups)]))

    return ["".join(sample_fragment() for _ in range(rng.randint(1, 24))) for _ in range(count)]


def compare_token_ids(session: Session, check: str, texts: list[str]) -> None:
    records = session.cli.run_jsonl(["tokenize", "--jsonl"], format_jsonl(texts))
    mismatches = [
        text for text, actual in zip(texts, records, strict=True) if actual["ids"] != session.model.encode(text)
    ]
    note = f"{len(mismatches)} texts differ, such as {mismatches[0][:60]!a}" if mismatches else ""
    session.add_result(check, sum(len(record["ids"]) for record in records), len(mismatches), not mismatches, note)


def run_checks(session: Session, corpora: list[Path], string_count: int) -> None:
    for corpus in corpora:
        compare_token_ids(session, f"token ids: {corpus.name}", [corpus.read_bytes().decode()])
    compare_token_ids(session, f"token ids: {string_count:,} random strings", make_random_strings(string_count))
    compare_token_ids(
        session, "token ids: very long words", ["ab" * 100_000, " " * 1_000_000, "7" * 50_000, "東" * 50_000]
    )
    for text in ["".join(SHORT_PROMPTS), CODE, "".join(make_random_strings(40))]:
        case = Case(["tokenize", "--raw"], {"ids": session.model.encode(text)}, stdin=text)
        session.check_case("token ids: mixed texts", case, "tokenize")
