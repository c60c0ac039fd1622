"""[models.NAME]: a model, and the targets that each tier checks."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from ciflow.core.baselines import checked_slowdown
from ciflow.core.errors import BadInput
from ciflow.core.ids import Tier
from ciflow.core.names import Vocabulary, counted, quoted
from ciflow.core.toml.fields import (
    NOT_EMPTY,
    Count,
    Many,
    Number,
    OneLine,
    Positive,
    RelativePath,
    Set,
    Table,
    Text,
    one_of,
    relative_path,
    whole_number,
)
from ciflow.core.toml.source import Mistake

LENGTH = -1
"""Stands for the dynamic dimension in a shape."""

_CALLABLE = re.compile(r"(.+\.py|\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")
_KINDS = Vocabulary(
    "kind of input",
    ["float", "int", "bool"],
    {**dict.fromkeys(["f32", "float32"], "float"), **dict.fromkeys(["i32", "int32", "int64", "long"], "int")},
)
_OPTIMIZERS = Vocabulary("optimizer", ["adam", "adamw", "sgd"])


def is_callable(text: str) -> bool:
    return _CALLABLE.fullmatch(text) is not None


def is_text(data: str) -> bool:
    return data.lower().endswith(".txt")


def _callable(text: str) -> str:
    if not is_callable(text):
        raise BadInput(
            f"{quoted(text)} is not of the form FILE:NAME or MODULE:NAME",
            'write "nets.py:make" or "package.module:make"',
        )
    return relative_path(text)


def _repository(text: str) -> str:
    name = re.sub(r"^(https://huggingface\.co/|hf[-_]hub:)", "", text).rstrip("/")
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII):
        raise BadInput(
            f"{quoted(text)} is not a valid Hugging Face model name",
            'write one such as "microsoft/resnet-50"',
        )
    return name


def _revision(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{40}", text.lower()):
        help = "a branch or a tag can move: copy all 40 digits from the model's history"
        raise BadInput(f"{quoted(text)} is not a full commit hash", help)
    return text.lower()


def _proportion(number: float) -> float:
    if not 0 < number <= 1:
        raise BadInput(f"expected a fraction above 0 and at most 1, found {number:g}", "for 95%, write 0.95")
    return number


def _bounds(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if len(numbers) not in (1, 2) or numbers[0] > numbers[-1]:
        raise BadInput("expected a number, or a list of the minimum and the maximum")
    return numbers


def _dimension(value: Any) -> int:
    if isinstance(value, str) and value.strip().isalpha():
        if value.strip().lower() != "length":
            raise BadInput(f"{quoted(value)} is not a size", 'write "length" for a dynamic dimension')
        return LENGTH
    return whole_number(value, 1)


def _prompt(value: Any) -> str | tuple[int, ...]:
    if not value or not isinstance(value, str | list):
        raise BadInput("a prompt is text, or a list of tokens", 'such as ["The sky is", [464, 6766]]')
    return value if isinstance(value, str) else tuple(whole_number(token, 0) for token in value)


def _is_unset(value: object) -> bool:
    """Such a key stays out of a job's digest, which must hold from a release that lacked it."""
    return value is None or value == ()


def with_length(shape: Sequence[int], length: int) -> tuple[int, ...]:
    return tuple(length if size == LENGTH else size for size in shape)


def class_count(output: Sequence[int]) -> int:
    """Classes are scored along an output's last dimension."""
    return output[-1] if output else 1


def _shapes(value: Any) -> Any:
    """One shape stands for a list of one."""
    if isinstance(value, list) and value and not any(isinstance(n, list | dict) for n in value):
        return [value]
    return value


def _prompts(value: Any) -> Any:
    """One list of tokens stands for a list of one."""
    return [value] if isinstance(value, list) and value and all(type(n) is int for n in value) else value


FunctionPath = Annotated[OneLine, AfterValidator(_callable)]
DataPath = RelativePath
"""A folder of labelled images, a tensor file, or a function."""
SampleShape = Many[
    Annotated[int, BeforeValidator(_dimension, json_schema_input_type=Count | Literal["length"])]
]
"""Without the batch dimension."""
Prompt = Annotated[str | tuple[int, ...], PlainValidator(_prompt, json_schema_input_type=str | list[int])]
Proportion = Annotated[Number, AfterValidator(_proportion)]
_MIN_MAX = AfterValidator(_bounds)


class ModelInput(Table):
    shape: SampleShape = Field(description="give one sample's shape without the batch, such as [3, 224, 224]")
    name: OneLine | None = Field(
        default=None, description="The keyword that it is passed by. Default: by position."
    )
    dtype: Annotated[str, one_of(_KINDS)] = Field(
        default="float", description="The type of its values: `float`, `int` or `bool`."
    )
    range: Annotated[Many[Number], _MIN_MAX] | None = Field(
        default=None,
        description="The minimum and maximum of the random values, or one constant. Required for `int`.",
    )

    def mistakes(self) -> Iterator[Mistake]:
        if self.dtype == "int" and self.range is None:
            help = "give the minimum and maximum, such as range = [0, 999] for 1,000 tokens"
            yield Mistake(("dtype",), "random integers need a `range`", help)
        if self.dtype != "float" and not all(number.is_integer() for number in self.range or ()):
            yield Mistake(("range",), f"the range of {self.dtype} values must be in whole numbers")


class Images(Table):
    """How images are cropped and normalized."""

    crop: Proportion = Field(
        default=1.0,
        description="The centre crop, as a fraction of the image, that is resized to the input's size.",
    )
    mean: Annotated[Many[Number], NOT_EMPTY] = Field(
        default=(0.0,), description="The mean to normalize by: one number, or one for each channel."
    )
    std: Annotated[Many[Positive], NOT_EMPTY] = Field(
        default=(1.0,),
        description="The standard deviation to normalize by: one number, or one for each channel.",
    )


class Accuracy(Table):
    data: DataPath = Field(description="name a folder of labelled images, a tensor file or a function")
    score: Proportion | None = Field(
        default=None, description="The minimum fraction of samples classified correctly."
    )
    perplexity: Annotated[Number, Field(ge=1)] | None = Field(
        default=None, description="The maximum perplexity. Give this, `score` or both.", exclude_if=_is_unset
    )
    top: Count = Field(default=1, description="The k of top-k accuracy.")
    compared: Count = Field(
        default=16,
        description="How many samples, spread over the set, must also agree with the float64 reference.",
    )

    def mistakes(self) -> Iterator[Mistake]:
        if self.score is None and self.perplexity is None:
            help = "give `score`, the minimum fraction classified correctly, or `perplexity`"
            yield Mistake((), "accuracy has no target", help, on_key=True)


class Generation(Table):
    prompts: Annotated[Many[Prompt], BeforeValidator(_prompts), NOT_EMPTY] = Field(
        description='give texts or lists of tokens, one case each, such as ["The sky is"]'
    )
    tokens: Annotated[int, BeforeValidator(lambda n: whole_number(n, 2))] = Field(
        default=16, description="How many tokens to generate for each prompt."
    )
    step: FunctionPath | None = Field(
        default=None,
        description="`step(model, tokens, cache)` returns logits and a cache. Default: as in transformers.",
    )


class Convergence(Table):
    data: DataPath = Field(description="name what it trains on: a folder, a tensor file or a function")
    validation: DataPath | None = Field(
        default=None, description="The set on which loss and accuracy are measured. Default: `data`."
    )
    args: dict[str, Any] = Field(
        default_factory=dict, description="Arguments that make the model smaller. They override its `args`."
    )
    steps: Count = Field(default=200, description="The number of training steps.")
    batch: Count = Field(default=32, description="The batch size for training.")
    optimizer: Annotated[str, one_of(_OPTIMIZERS)] = Field(
        default="adam", description="`adam`, `adamw`, or `sgd` with momentum 0.9."
    )
    learning_rate: Annotated[Number, Field(ge=0)] = Field(
        default=1e-3, description="The learning rate, which is constant."
    )
    seeds: Annotated[Set[Annotated[int, BeforeValidator(lambda n: whole_number(n, 0))]], NOT_EMPTY] = Field(
        default=(0,), description="The model is trained once with each seed."
    )
    loss: Annotated[Many[Number], _MIN_MAX] | None = Field(
        default=None, description="The maximum final loss, or `[min, max]`."
    )
    accuracy: Annotated[Many[Proportion], _MIN_MAX] | None = Field(
        default=None, description="The minimum final accuracy, or `[min, max]`. Give this, `loss` or both."
    )

    @property
    def targets(self) -> dict[str, tuple[float, float]]:
        """The minimum and the maximum of each metric."""
        targets = {}
        if self.loss:
            targets["loss"] = self.loss[0] if len(self.loss) == 2 else -math.inf, self.loss[-1]
        if self.accuracy:
            targets["accuracy"] = self.accuracy[0], self.accuracy[1] if len(self.accuracy) == 2 else math.inf
        return targets

    def mistakes(self) -> Iterator[Mistake]:
        if not self.targets:
            yield Mistake((), "convergence has no target", "give `loss`, `accuracy` or both", on_key=True)


class Speed(Table):
    warmup: Count = Field(default=5, description="The number of calls before timing starts.")
    repeats: Count = Field(
        default=20, description="The minimum number of timed calls. Fast calls repeat for half a second."
    )
    slowdown: Annotated[Positive, AfterValidator(checked_slowdown)] = Field(
        default=1.25,
        description="How many times slower than its baseline a call may be. Shared runners may need more.",
    )


class Training(Table):
    run: Text = Field(description="give the command that trains")
    metric: OneLine = Field(description='name the metric that the command prints, such as "accuracy"')
    at_least: Number | None = Field(default=None, description="The minimum for the metric's last value.")
    at_most: Number | None = Field(default=None, description="The maximum for the metric's last value.")

    @property
    def target(self) -> tuple[float, float]:
        least, most = self.at_least, self.at_most
        return -math.inf if least is None else least, math.inf if most is None else most

    def mistakes(self) -> Iterator[Mistake]:
        if self.at_least is None and self.at_most is None:
            yield Mistake((), "training has no target", "give `at_least` or `at_most`", on_key=True)
        elif self.target[0] > self.target[1]:
            yield Mistake(("at_most",), "`at_least` is greater than `at_most`")


class ModelTable(Table):
    factory: FunctionPath | None = Field(
        default=None,
        description='A class or function that returns the `torch.nn.Module`, such as `"nets.py:Cnn"`.',
    )
    args: dict[str, Any] = Field(
        default_factory=dict,
        description="Keywords for the factory, or changes to a hub model's configuration.",
    )
    reference: FunctionPath | None = Field(
        default=None, description="A factory of plain PyTorch, for a model that cannot run in float64."
    )
    hub: Annotated[OneLine, AfterValidator(_repository)] | None = Field(
        default=None, description="The model's name on Hugging Face."
    )
    revision: Annotated[OneLine, AfterValidator(_revision)] | None = Field(
        default=None, description="The full hash of its commit on Hugging Face."
    )
    checkpoint: RelativePath | None = Field(
        default=None,
        description="The weights: a path, or with `hub` a file of that repository, "
        "by default `model.safetensors`.",
    )
    pretrained: bool = Field(
        default=True,
        description="With false, a `hub` model starts at random, and no weights are downloaded.",
        exclude_if=bool,
    )
    inputs: Annotated[
        Many[
            Annotated[
                ModelInput, BeforeValidator(lambda raw: {"shape": raw} if isinstance(raw, list) else raw)
            ]
        ],
        BeforeValidator(_shapes, json_schema_input_type=Many[ModelInput | SampleShape]),
        NOT_EMPTY,
    ] = Field(description="give one sample's shape without the batch, such as inputs = [3, 224, 224]")
    outputs: Annotated[Many[SampleShape], BeforeValidator(_shapes), NOT_EMPTY] = Field(
        description="give the shape of one sample's result, such as outputs = [1000]"
    )
    lengths: Set[Count] = Field(
        default=(), description='The sizes to test for "length" in the shapes.', exclude_if=_is_unset
    )
    batch: Count = Field(default=4, description="The size of a batched call.")
    large: bool = Field(
        default=False, description="If true, `accuracy` runs only in a suite that names that tier."
    )
    finite_differences: bool = Field(
        default=True, description="Whether to check the float64 backward pass against finite differences."
    )
    images: Images = Field(default_factory=Images, description="How images are cropped and normalized.")
    accuracy: Accuracy | None = Field(default=None, description="The settings of the tier `accuracy`.")
    generation: Generation | None = Field(
        default=None, description="The settings of the tier `generation`.", exclude_if=_is_unset
    )
    convergence: Convergence | None = Field(
        default=None, description="The settings of the tier `convergence`."
    )
    speed: Speed = Field(default_factory=Speed, description="The settings of the tier `speed`.")
    training: Training | None = Field(default=None, description="The settings of the tier `training`.")

    @property
    def is_pretrained(self) -> bool:
        return bool(self.hub or self.checkpoint) and self.pretrained

    @property
    def longest(self) -> int:
        return max(self.lengths, default=1)

    @property
    def reads_text(self) -> bool:
        convergence = (self.convergence.data, self.convergence.validation) if self.convergence else ()
        files = filter(None, [self.accuracy.data if self.accuracy else None, *convergence])
        prompts = self.generation.prompts if self.generation else ()
        return any(map(is_text, files)) or any(isinstance(prompt, str) for prompt in prompts)

    @property
    def is_language_model(self) -> bool:
        """Whether it takes tokens, and nothing else but constants; and gives scores for each."""
        tokens, *others = self.inputs
        is_shaped = tokens.shape == self.outputs[0][:-1] == (LENGTH,)
        return tokens.dtype == "int" and is_shaped and all(len(set(one.range or ())) == 1 for one in others)

    def outputs_at(self, length: int) -> list[tuple[int, ...]]:
        return [with_length(shape, length) for shape in self.outputs]

    @property
    def batches(self) -> list[int]:
        return sorted({1, self.batch})

    def has(self, tier: Tier) -> bool:
        """Whether it declares what the tier needs."""
        return getattr(self, tier, True) is not None

    def mistakes(self) -> Iterator[Mistake]:
        if not (self.factory or self.hub):
            help = 'give a `factory` such as "nets.py:make", or a Hugging Face name as `hub`'
            yield Mistake(
                (),
                "this model has neither `factory` nor `hub`",
                help,
                on_key=True,
                depends_on=("factory", "hub"),
            )
        if self.hub and not self.revision:
            help = "add `revision`, the 40 digits of a commit in the model's history"
            yield Mistake(("hub",), f"{self.hub} is not pinned to a commit", help, depends_on=("revision",))
        if self.revision and not self.hub:
            yield Mistake(
                ("revision",), "`revision` has no effect without `hub`", on_key=True, depends_on=("hub",)
            )
        if self.accuracy and not self.is_pretrained:
            message, help = "accuracy needs trained weights", "give a `checkpoint`, or a pretrained `hub`"
            yield Mistake(("accuracy",), message, help, on_key=True, depends_on=("checkpoint", "hub"))
        classes = class_count(self.outputs_at(self.longest)[0]) if self.accuracy else 0
        if self.accuracy and self.accuracy.top >= classes:
            message = f"top-{self.accuracy.top} accuracy is always 100% with {counted(classes, 'score')}"
            yield Mistake(("accuracy", "top"), message, "lower `top`; the first output must score each class")
        if not self.pretrained and (self.checkpoint or not self.hub):
            message = "`pretrained = false` only applies to a `hub` model with no `checkpoint`"
            yield Mistake(("pretrained",), message, on_key=True, depends_on=("hub", "checkpoint"))
        yield from self._language_mistakes()
        names = [one.name for one in self.inputs if one.name]
        if len(set(names)) < len(names):
            yield Mistake(("inputs",), "two inputs have the same name")
        parts: dict[tuple[str | int, ...], Table | None] = {
            **{("inputs", index): one for index, one in enumerate(self.inputs)},
            **{(key,): getattr(self, key) for key in ("accuracy", "convergence", "training")},
        }
        for at, part in parts.items():
            yield from (replace(found, at=(*at, *found.at)) for found in (part.mistakes() if part else ()))

    def _language_mistakes(self) -> Iterator[Mistake]:
        varies = any(LENGTH in one.shape for one in self.inputs)
        if not varies and (self.lengths or any(LENGTH in shape for shape in self.outputs)):
            yield Mistake(
                ("inputs",),
                'no input has a "length" dimension for `lengths` or `outputs` to use',
                'write one such as shape = ["length"]',
                on_key=True,
            )
        if varies and not self.lengths:
            help = "add the sizes to test, such as lengths = [1, 7, 64]"
            yield Mistake(
                ("inputs",),
                'a shape uses "length", but `lengths` is missing',
                help,
                on_key=True,
                depends_on=("lengths",),
            )
        if self.reads_text and not self.hub:
            help = "give tokens, or name a `hub` that has a tokenizer.json"
            yield Mistake(
                (), "text prompts and .txt data need a tokenizer", help, on_key=True, depends_on=("hub",)
            )
        if (self.generation or self.reads_text) and not self.is_language_model:
            yield Mistake(
                ("inputs",),
                f"{'generation' if self.generation else 'text'} needs a language model",
                'its first input must have dtype "int" and shape ["length"], any other one value as its '
                '`range`, and its first output the shape ["length", VOCABULARY]',
                on_key=True,
            )
