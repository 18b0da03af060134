"""Generates model directories from seeded combinations of the tokenizer settings that affect token ids.

A directory is a dict from file name to JSON, and holds only what differs from the tiny tokenizer of
tests/support/tiny_model.cpp. The tests in tests/tokenizer expand it as `write_directory` does:

- config.json is a set of overrides for CONFIG.
- vocab.json, and model.vocab in tokenizer.json, override the tiny vocabulary. Null removes a token.
- merges.txt is the number of merges to keep. tokenizer.json has them all.
"""

import json
import random
from pathlib import Path
from typing import Any

Json = dict[str, Any]

EOS_TOKEN = "<|endoftext|>"
MERGES = [
    *((" ", "t"), ("h", "e"), (" t", "he"), ("l", "l"), ("H", "e"), ("He", "ll"), ("Hell", "o"), ("i", "n")),
    *((" ", "a"), ("\n", "\n"), ("#", "#"), ("\xc3", "\xa9")),
]
CONFIG = {"model_type": "gpt2", "n_layer": 1, "n_head": 1, "n_embd": 4, "vocab_size": 320, "eos_token_id": 50256}

MARKERS = ["<s>", "</s>", "<pad>", "<a>", "<b>"]
# Tokens that overlap the markers, are in the vocabulary already, are whitespace, or change when normalized.
OVERLAPPING_TOKENS = ["<a><b>", "><", "he", "Hello", "dog", " dog", "dogs", "  ", "\n", "n\xe9", "\ufb01n"]
TEXTS = [
    "Hello the dog",
    f" <s> a</s>\n<pad>  {EOS_TOKEN} in",
    "<a><b> <b>he<a> dogs,dog_",
    "n\xe9 ne\u0301 \ufb01n fin's 12",
    f"{EOS_TOKEN}dog\u2003<s>\n\n",
    "",
]

GPT2_CLASSES = ["GPT2Tokenizer", "GPT2TokenizerFast"]
GENERIC_CLASSES = ["PreTrainedTokenizerFast", "TokenizersBackend"]
OTHER_CLASSES = ["RobertaTokenizer", "GPTNeoXTokenizerFast", "Qwen2Tokenizer", "LlamaTokenizer", "OwnTokenizer"]
SPECIAL_TOKEN_KEYS = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"]
UNICODE_FORMS = [{"type": form} for form in ("NFC", "NFD", "NFKC", "NFKD")]
NO_NORMALIZER = {"type": "Sequence", "normalizers": []}
MISSING = object()


def to_byte_level(text: str) -> str:
    """Maps Latin-1 `text` to GPT-2's byte-level alphabet."""
    unprintable = [byte for byte in range(256) if not (32 < byte < 127 or (byte > 160 and byte != 173))]
    return text.translate({byte: 256 + index for index, byte in enumerate(unprintable)})


BYTE_LEVEL_MERGES = [[to_byte_level(left), to_byte_level(right)] for left, right in MERGES]
TINY_TOKENS = [*(to_byte_level(chr(byte)) for byte in range(256)), *map("".join, BYTE_LEVEL_MERGES), EOS_TOKEN]


def build_vocabulary(overrides: Json) -> dict[str, int]:
    vocab = {token: index for index, token in enumerate(TINY_TOKENS)} | overrides
    return {token: index for token, index in vocab.items() if index is not None}


def write_directory(files: Json, directory: Path) -> None:
    for name, value in files.items():
        if name == "merges.txt":
            lines = ["#version: 0.2", *map(" ".join, BYTE_LEVEL_MERGES[:value])]
            (directory / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
            continue
        if name == "config.json":
            value = CONFIG | value
        elif name == "vocab.json":
            value = build_vocabulary(value)
        elif name == "tokenizer.json":
            model = {"type": "BPE", "vocab": build_vocabulary(value["model"]["vocab"]), "merges": BYTE_LEVEL_MERGES}
            value = value | {"model": value["model"] | model}
        (directory / name).write_text(json.dumps(value))


def drop_missing(settings: Json) -> Json:
    return {key: value for key, value in settings.items() if value is not MISSING}


class DirectoryGenerator:
    """Samples one model directory. Its files usually agree on the added tokens."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.rate_scale = self.rng.choice(
            [0.4, 1, 1.6]
        )  # Scales every setting's rate, so that some directories keep the defaults.
        self.overrides: Json = self.sample_or_default(
            0.2, [{EOS_TOKEN: None}, {EOS_TOKEN: None, "<s>": 268, "</s>": 269}, {"dog": 269}], {}
        )
        self.vocab = build_vocabulary(self.overrides)
        self.added = self.sample_added_tokens()

    def sample_flag(self, rate: float) -> bool:
        return self.rng.random() < rate * self.rate_scale

    def sample_or_default(self, rate: float, choices: list[Any], default: Any = MISSING) -> Any:
        return self.rng.choice(choices) if self.sample_flag(rate) else default

    def sample_content(self) -> str:
        return self.rng.choice(self.rng.choice([MARKERS, MARKERS, OVERLAPPING_TOKENS, [EOS_TOKEN, *MARKERS]]))

    def sample_token(self, content: str) -> Json:
        special = content == EOS_TOKEN or self.rng.random() < (0.7 if content in MARKERS else 0.2)
        flags = {flag: self.sample_flag(0.17) for flag in ("single_word", "lstrip", "rstrip")}
        return {"content": content, **flags, "normalized": special == self.sample_flag(0.3), "special": special}

    def sample_added_tokens(self) -> dict[int, Json]:
        contents = [] if self.sample_flag(0.15) else [EOS_TOKEN]
        contents += [self.sample_content() for _ in range(self.rng.choice([0, 0, 1, 2, 3, 4]))]
        tokens = {}
        next_id = len(self.vocab)
        for content in dict.fromkeys(contents):
            next_id += self.sample_or_default(0.1, [1, 3], 0)
            tokens[self.vocab.get(content, next_id)] = self.sample_token(content)
            next_id += content not in self.vocab
        return tokens

    def sample_listed_tokens(self) -> dict[int, Json]:
        """The added tokens as one file lists them."""
        tokens = self.sample_added_tokens() if self.sample_flag(0.2) else self.added
        items = [
            (id_, self.sample_token(token["content"]) if self.sample_flag(0.1) else token)
            for id_, token in tokens.items()
        ]
        return dict(items[::-1] if self.sample_flag(0.15) else items)

    def sample_named_token(self, has_type_tag: bool) -> Any:
        known = [token["content"] for token in self.added.values()]
        content = self.rng.choice(known) if known and self.rng.random() < 0.4 else self.sample_content()
        if not self.sample_flag(0.25):
            return content
        token = {
            key: value
            for key, value in self.sample_token(content).items()
            if key == "content" or not self.sample_flag(0.2)
        }
        return token | {"__type": "AddedToken"} if has_type_tag else token

    def sample_special_tokens(self, has_type_tag: bool) -> Json:
        """Samples the special tokens of a config file. Only tokenizer_config.json tags a dict with `__type`."""
        named: Json = {}
        for token_key in [*SPECIAL_TOKEN_KEYS, "image_token"]:
            if self.sample_flag(0.3 if token_key in ("bos_token", "eos_token", "pad_token") else 0.07):
                named[token_key] = None if self.sample_flag(0.12) else self.sample_named_token(has_type_tag)
        for key, rate in (("additional_special_tokens", 0.2), ("extra_special_tokens", 0.12)):
            if self.sample_flag(rate):
                tokens = [self.sample_named_token(has_type_tag) for _ in range(self.rng.randint(0, 2))]
                named[key] = self.sample_or_default(0.1, [None], tokens)
        if self.sample_flag(0.1):
            named["extra_special_tokens"] = self.rng.choice(
                [{}, {"video_token": self.sample_content(), "audio_token": self.sample_content()}]
            )
        return dict(self.rng.sample(list(named.items()), len(named)))

    def sample_byte_level(self) -> Json:
        return {"type": "ByteLevel", "add_prefix_space": self.sample_flag(0.3), "trim_offsets": self.sample_flag(0.5)}

    def sample_normalizer(self) -> Any:
        others = [{"type": "Lowercase"}, {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]}]
        return self.sample_or_default(
            0.45, [MISSING, NO_NORMALIZER, *UNICODE_FORMS, *UNICODE_FORMS[::2], *others], None
        )

    def sample_pre_tokenizer(self) -> Any:
        default = drop_missing(self.sample_byte_level() | {"use_regex": self.sample_or_default(0.3, [MISSING], True)})
        digits = {"type": "Digits", "individual_digits": True}
        split = {"type": "Sequence", "pretokenizers": [digits, default]}
        others = [None, MISSING, default | {"use_regex": False}, {"type": "Whitespace"}, split]
        return self.sample_or_default(
            0.15, others, self.sample_or_default(0.15, [{"type": "Sequence", "pretokenizers": [default]}], default)
        )

    def sample_post_processor(self) -> Any:
        known = [(token["content"], id_) for id_, token in self.added.items()] or [("Hello", self.vocab["Hello"])]
        first, last = self.rng.choice(known), self.rng.choice(known)

        def make_template(*pieces: str, ids: int = 1) -> Json:
            single = [{"Sequence" if piece == "A" else "SpecialToken": {"id": piece, "type_id": 0}} for piece in pieces]
            used = {
                name: {"id": name, "ids": [id_] * ids, "tokens": [name] * ids}
                for name, id_ in (first, last)
                if name in pieces
            }
            return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": used}

        start = make_template(first[0], "A")
        both_ends = [
            {"type": "BertProcessing", "cls": first, "sep": last},
            self.sample_byte_level() | {"type": "RobertaProcessing", "cls": first, "sep": last},
            make_template(first[0], "A", last[0]),
        ]
        others = [
            *both_ends,
            make_template("A", last[0]),
            make_template(first[0], last[0], "A"),
            make_template(first[0], "A", ids=2),
        ]
        stage = self.sample_or_default(
            0.1, others, self.sample_or_default(0.3, [start, start, make_template("A")], self.sample_byte_level())
        )
        stages = self.rng.choice([[], [stage], [self.sample_byte_level(), stage], [stage, self.sample_byte_level()]])
        return self.sample_or_default(
            0.2, [None, MISSING], self.sample_or_default(0.2, [{"type": "Sequence", "processors": stages}], stage)
        )

    def sample_tokenizer_json(self) -> Json:
        options = [
            *({"dropout": 1.0}, {"ignore_merges": True}, {"end_of_word_suffix": "</w>"}, {"byte_fallback": True}),
            {"dropout": None, "continuing_subword_prefix": "", "end_of_word_suffix": "", "ignore_merges": False},
            {"unk_token": "Hello", "fuse_unk": True},
        ]
        padding = {"strategy": {"Fixed": 40}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "<pad>"}
        settings = {
            "truncation": self.sample_or_default(0.04, [{"max_length": 3, "strategy": "LongestFirst", "stride": 0}]),
            "padding": self.sample_or_default(0.06, [padding]),
            "added_tokens": [{"id": id_} | token for id_, token in self.sample_listed_tokens().items()],
            "normalizer": self.sample_normalizer(),
            "pre_tokenizer": self.sample_pre_tokenizer(),
            "post_processor": self.sample_post_processor(),
            "model": self.sample_or_default(0.15, options, {}) | {"vocab": self.overrides},
        }
        return drop_missing(settings)

    def sample_tokenizer_class(self, rate: float, generic: bool) -> Any:
        names = self.sample_or_default(
            0.08, [OTHER_CLASSES], self.rng.choice([GPT2_CLASSES, *[GENERIC_CLASSES] * 2 * generic])
        )
        return self.rng.choice(names) if self.rng.random() < rate else self.sample_or_default(0.05, [None])

    def sample_tokenizer_config(self, generic: bool) -> Json:
        settings = {
            "tokenizer_class": self.sample_tokenizer_class(0.75, generic),
            "add_prefix_space": self.sample_or_default(0.4, [True, True, False]),
            "add_bos_token": self.sample_or_default(0.4, [True, True, False]),
            "add_eos_token": self.sample_or_default(0.15, [True, False]),
            "split_special_tokens": self.sample_or_default(0.15, [True, True, False]),
            "model_max_length": self.sample_or_default(0.05, [4]),
        }
        if self.rng.random() < 0.35:
            settings["added_tokens_decoder"] = {str(id_): token for id_, token in self.sample_listed_tokens().items()}
        return drop_missing(settings) | self.sample_special_tokens(has_type_tag=True)

    def sample_files(self) -> Json:
        layout = self.rng.choice(["new", "new", "old", "both"])
        generic = layout != "old"  # The generic classes cannot read the old layout.
        files: Json = {"config.json": drop_missing({"tokenizer_class": self.sample_tokenizer_class(0.2, generic)})}
        if layout != "old":
            files["tokenizer.json"] = self.sample_tokenizer_json()
        if layout != "new":  # Beside tokenizer.json the merges differ, to show which file was read.
            files |= {"vocab.json": self.overrides, "merges.txt": len(MERGES) if layout == "old" else 2}
        if self.rng.random() < 0.8:
            files["tokenizer_config.json"] = self.sample_tokenizer_config(generic)
        if self.rng.random() < 0.4:
            files["special_tokens_map.json"] = self.sample_special_tokens(has_type_tag=False)
        if self.rng.random() < (0.5 if layout == "old" else 0.25):
            files["added_tokens.json"] = {token["content"]: id_ for id_, token in self.sample_listed_tokens().items()}
        return files
