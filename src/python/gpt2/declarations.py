"""Python signatures and docstrings, built from the option declarations in src/commands."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from . import _core

# The annotation for each option type, and for its repeated form. _methods.pyi defines the aliases.
ANNOTATIONS = {
    "flag": "bool",
    "integer": "int",
    "real": "float",
    "text": "str",
    "choice": "str",
    "indices": "Indices",
    "path": "Path",
    "input": "Input",
    "token_ids": "TokenIds",
    "corpus": "Input",
    "array": "ArrayLike | Path",
    "component_value": "ComponentValues",
    "token_value": "TokenValues",
    "steering": "Steering",
    "hooks": "Hooks",
    "callback": "Callable[[str], object]",
    "logits_processor": "LogitsProcessor",
}
RETURN_TYPES = {
    "scan": "Atlas",
    "load": "Model",
    "stream": "Generator[str, None, None]",
    "iter_activations": "Generator[Any, None, None]",
}
# The command and the summary of each method that returns a generator.
ITERATOR_METHODS = {
    "stream": (
        "generate",
        "Like generate, but yield each new piece of text. The model runs only while a piece is awaited",
    ),
    "iter_activations": ("activations", "Like activations, but read the input and yield each document's result lazily"),
}
MAX_LITERAL_CHOICES = 6
PROGRESS_HELP = "True prints progress to stderr; a function receives (done, total), where total is 0 if unknown"


class Option:
    """One keyword. The attributes are set by describe_options in module.cpp."""

    index: int
    name: str
    alias: str
    type: str
    metavar: str
    default: str
    is_default_literal: bool
    help: str
    group: str
    is_repeated: bool
    is_comma_separated: bool
    is_positional: bool
    is_python_positional: bool
    is_python_only: bool
    is_input_source: bool
    is_dtype: bool
    has_result_per_item: bool
    negation: Option | None = None  # The flag no_NAME, which NAME=False sets.

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)

    def format_annotation(self) -> str:
        annotation = ANNOTATIONS[self.type]
        choices = self.metavar.split("|")
        if self.type == "choice" and len(choices) <= MAX_LITERAL_CHOICES:
            annotation = f"Literal[{', '.join(map(repr, choices))}]"
        elif self.type == "text" and self.metavar in ("NAME", "MODEL"):
            annotation = "str | int" if self.metavar == "NAME" else "Path"
        if self.is_repeated and self.type not in ("component_value", "token_value", "steering"):
            annotation += f" | Iterable[{annotation}]"
        return annotation + " | None"

    def format_default(self) -> str:
        if self.type == "flag":
            return "None" if self.negation or self.default else "False"
        if not self.default or not self.is_default_literal:
            return "None"
        return repr({"integer": int, "real": float}.get(self.type, str)(self.default))


class Declaration:
    """The parameters of one function."""

    def __init__(self, name: str, summary: str, options: Iterable[Option]) -> None:
        self.name = name
        self.summary = summary
        self.options = {option.name: option for option in options}
        self.positional_names = [option.name for option in self.options.values() if option.is_positional]
        self.positional_names += [option.name for option in self.options.values() if option.is_python_positional]
        for option in list(self.options.values()):
            if option.alias:
                self.options[option.alias] = Option({**vars(option), "help": f"The same as {option.name}"})
            if option.type == "flag" and option.name.startswith("no_"):
                positive_name = option.name.removeprefix("no_")
                # Without a flag of its own, NAME=True is the default and assigns nothing.
                implicit_flag = Option({**vars(option), "index": -1, "help": f"False is {option.name}=True"})
                self.options.setdefault(positive_name, implicit_flag).negation = option

    def format_parameters(self) -> list[str]:
        parameters = {
            name: f"{name}: {option.format_annotation()} = {option.format_default()}"
            for name, option in self.options.items()
        }
        positionals = [parameters.pop(name) for name in self.positional_names]
        receiver = [] if self.name == "load" else ["self"]
        return [*receiver, *positionals, "*", *parameters.values(), "progress: Progress | None = None"]

    def format_return_type(self) -> str:
        return RETURN_TYPES.get(self.name, "Any" if "file" in self.options else "Result")

    def format_docstring(self) -> str:
        groups: dict[str, list[str]] = {}
        for name, option in self.options.items():
            default = f" (default: {option.default})" if option.default else ""
            # A heading's remark in parentheses describes command-line syntax.
            groups.setdefault(option.group.partition(" (")[0], []).append(f"    {name}: {option.help}{default}")
        groups["Progress"] = [f"    progress: {PROGRESS_HELP}"]
        return "\n\n".join([self.summary, *("\n".join([f"{group}:", *lines]) for group, lines in groups.items())])

    def apply_signature(self, function: Callable[..., Any]) -> Any:
        """Gives `function`, which takes *args and **kwargs, this name, docstring and signature."""
        # inspect.signature follows __wrapped__. Setting __signature__ would need inspect, which is slow to import.
        namespace: dict[str, Any] = {}
        exec(f"def {self.name}({', '.join(self.format_parameters())}) -> {self.format_return_type()}: ...", namespace)
        function.__dict__["__wrapped__"] = namespace[self.name]
        function.__name__ = self.name
        function.__qualname__ = self.name if self.name == "load" else f"Model.{self.name}"
        function.__doc__ = self.format_docstring()
        return function


@cache
def get_declaration(name: str) -> Declaration:
    """Returns the declaration of a command, of an iterator method or of `load`."""
    if name == "load":
        model, *options = map(Option, _core.describe_model_options())
        model.is_positional = True
        return Declaration(name, "Load a model, downloading it from the Hub on first use.", [model, *options])
    command, summary = ITERATOR_METHODS.get(name) or (name, _core.COMMANDS[name][1])
    options = [Option(attributes) for attributes in _core.describe_command_options(_core.COMMANDS[command][0])]
    return Declaration(name, summary + ".", (o for o in options if name != "stream" or o.type != "callback"))
