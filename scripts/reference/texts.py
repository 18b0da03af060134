"""Input strings for the checks."""

import random

from torch_model import TorchModel

STORY = (
    "The ferry left at six, before the fog had lifted off the estuary. Marta counted the crates twice: forty of "
    "apples, twelve of cider, and one that nobody would admit to owning. By the time they passed the lighthouse, the "
    'wind had swung to the north. "We could turn back," said the pilot, who did not mean it. She shook her head and '
    "went below to look at the engine, which had been making a noise like a spoon in a teacup since Tuesday. It took "
    "her an hour to find the loose bolt. When she came up again the far shore was in sight, low and brown, with a "
    "line of carts waiting on the quay. The harbour master wanted papers for the last crate, so they opened it in "
    "front of him. Inside were 300 blank notebooks and a letter, dated 1911, that asked for them to be kept dry."
)

CODE = (
    "def median(values):\n    ordered = sorted(values)\n    middle = len(ordered) // 2\n"
    "    if len(ordered) % 2:\n        return ordered[middle]\n    return (ordered[middle - 1] + ordered[middle]) / 2\n"
)

SHORT_PROMPTS = [
    "The",
    "Once upon",
    "The Eiffel Tower is in the city of",
    "The river bank was muddy",
    "1, 1, 2, 3, 5, 8, 13,",
    "naïve 東京 x² 🤗 Привет, мир",
    "Q: Why is the sky blue?\nA:",
    "   indented\n\n\n\ttabs  and   spaces ",
    "The end.<|endoftext|>Breaking news:",
    '{"name": "Ada", "born": 1815, "fields": [',
    "Der Zug nach Hamburg hat heute zwanzig Minuten",
    "WARNING!!! DO NOT OPEN https://example.com/a?b=c",
    "la " * 30,
]

SENTENCES = [
    "The horse that raced past the barn didn't fall.",
    "Unquestionably, Dr. Okonkwo's well-known theorem (1987) holds!",
    "She paid $3.50 for a café au lait in 東京",
    "Yes",
]


def make_shuffled_story(model: TorchModel, length: int) -> list[int]:
    """Returns `length` token ids: STORY, followed by its clauses in seeded random order."""
    rng = random.Random(length)
    clauses = STORY.replace(".", ",").split(",")
    ids = model.encode(STORY)
    while len(ids) < length:
        ids += model.encode(rng.choice(clauses) + rng.choice(",.;"))
    return ids[:length]


def make_prompts(model: TorchModel) -> list[list[int]]:
    """Twenty prompts, from one token to a full context."""
    rng = random.Random(1)
    random_ids = [rng.randrange(model.tokenizer.vocab_size) for _ in range(97)]
    long_prompts = [
        make_shuffled_story(model, length) for length in (257, model.context_length // 2 + 1, model.context_length)
    ]
    return [*map(model.encode, [*SHORT_PROMPTS, CODE, STORY]), [model.eos_token_id], random_ids, *long_prompts]
