"""The config's schema. `docs/configuration.md` explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from matheval_ray.errors import nearest
from matheval_ray.records import MAX_DEPTH


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) and ":" not in value else value


Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0)]
Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config.get("extra") != "allow":
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {nearest(str(key), cls.model_fields)}")
        return data


class Columns(Section):
    id: str | None = None
    problem: str | None = None
    answer: str | None = None
    solution: str | None = None


def spell_out_dataset(data: Any) -> Any:
    """A bare word is a benchmark's name or a file's path."""
    if isinstance(data, str):
        return {"path": data} if "." in data or "/" in data else {"name": data}
    return data


class Dataset(Section):
    """A file (`path`), a Hub dataset (`hub`), or else the benchmark called `name`."""

    name: Text | None = None
    path: Text | None = None
    hub: Text | None = None
    revision: str | None = None
    subset: Annotated[list[str], BeforeValidator(_as_list)] = []
    split: str = "test"
    columns: Columns = Columns()
    limit: Count | None = None
    tolerance: float = Field(default=0.0, ge=0, lt=1)

    _from_word = model_validator(mode="before")(spell_out_dataset)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path and self.hub) or not (self.path or self.hub or self.name):
            raise ValueError("give a benchmark's name, or one of 'path' and 'hub'")
        return self


class Examples(Section):
    """Worked examples for a few-shot prompt, each chosen by its id or by a phrase from its problem."""

    dataset: Dataset
    ids: list[str] = []
    containing: list[str] = []


class Runtime(Section):
    """Keys beyond these belong to the engine, which checks them."""

    model_config = ConfigDict(extra="allow")

    tensor_parallel_size: Count = 1
    dtype: str = "auto"
    max_context_tokens: Count | None = Field(
        default=None, validation_alias=AliasChoices("max_context_tokens", "max_model_len")
    )
    max_num_seqs: Count | None = Field(default=None, validation_alias=AliasChoices("max_num_seqs", "max_concurrency"))
    trust_remote_code: bool = False

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Model(Section):
    name: Text | None = None
    backend: Annotated[str, BeforeValidator(_lower)] = "auto"
    input_mode: Annotated[Literal["chat", "completion"], BeforeValidator(_lower)] = "chat"
    thinking: bool | None = None
    path: Text | None = None
    revision: str | None = None
    tokenizer_path: Text | None = None
    tokenizer_revision: str | None = None
    endpoint: str | None = None
    api_model: str | None = None
    api_key_env: str | None = None
    reasoning_parameter: str | None = None
    runtime: Runtime = Runtime()

    @field_validator("api_key_env")
    @classmethod
    def _is_a_variable_name(cls, name: str | None) -> str | None:
        if name is not None and not (name.isidentifier() and name.isupper()):
            raise ValueError("give the name of an environment variable, such as OPENAI_API_KEY, not the key itself")
        return name

    @property
    def label(self) -> str:
        return self.name or self.api_model or (self.path or self.backend).rstrip("/").rsplit("/", 1)[-1]


class Decode(Section):
    temperature: float = Field(ge=0)
    max_output_tokens: Count
    samples_per_problem: int = Field(default=1, ge=1, le=MAX_DEPTH)
    stop_after_correct: int | None = Field(default=None, ge=2)
    seed: int = 0
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    min_p: float = Field(default=0.0, ge=0, le=1)
    min_output_tokens: int = Field(default=0, ge=0)
    repetition_penalty: float = Field(default=1.0, gt=0)
    presence_penalty: float = Field(default=0.0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0.0, ge=-2, le=2)
    stop: Annotated[list[Text], BeforeValidator(_as_list)] = []
    stop_token_ids: list[Annotated[int, Field(ge=0)]] = []

    @model_validator(mode="after")
    def _minimum_fits(self) -> Self:
        if self.min_output_tokens > self.max_output_tokens:
            raise ValueError("min_output_tokens must not exceed max_output_tokens")
        return self

    def sampling(self) -> dict[str, Any]:
        """The settings that shape each token's distribution, under the names that vLLM and HTTP APIs share."""
        names = "temperature top_p top_k min_p repetition_penalty presence_penalty frequency_penalty stop_token_ids"
        return {name: getattr(self, name) for name in names.split()}


class Cluster(Section):
    address: str | None = None
    min_replicas: Count = 1
    max_replicas: Count | None = None
    gpus_per_replica: float | None = Field(default=None, ge=0)
    band_size: Count = 64
    commit_seconds: Seconds = 30
    stall_seconds: Seconds = 300
    startup_seconds: Seconds = 3600

    @model_validator(mode="after")
    def _bounds_agree(self) -> Self:
        if self.max_replicas and self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas must not exceed max_replicas")
        if (gpus := self.gpus_per_replica or 0) > 1 and gpus % 1:
            raise ValueError("gpus_per_replica must be a whole number, or a fraction below 1")
        return self


class Judge(Section):
    model: Model
    decode: Decode = Decode(temperature=0, max_output_tokens=1024)
    cluster: Cluster = Cluster()
    rules: str = "matheval"
    parallel: bool = False


class Scoring(Section):
    parser: Annotated[str, BeforeValidator(_lower)] = "matheval"
    k: Annotated[list[Count], BeforeValidator(_as_list)] = []
    by: Annotated[list[str], BeforeValidator(_as_list)] = []
    judge: Judge | None = None


class Tools(Section):
    max_turns: int = Field(default=3, ge=2, le=64)
    timeout_seconds: Seconds = 20
    memory_mb: int = Field(default=1024, ge=64)
    max_output_chars: Count = 2000


class Output(Section):
    root: Text | None = None


class Config(Section):
    dataset: Annotated[list[Dataset], BeforeValidator(_as_list), Field(min_length=1)]
    prompt: Text = "math-chat"
    examples: Examples | None = None
    model: Model
    decode: Decode
    tools: Tools | None = None
    cluster: Cluster = Cluster()
    scoring: Scoring = Scoring()
    output: Output = Output()

    @model_validator(mode="after")
    def _k_within_depth(self) -> Self:
        depth = self.decode.samples_per_problem
        if any(k > depth for k in self.scoring.k):
            raise ValueError(f"scoring.k goes beyond decode.samples_per_problem ({depth}); lower it or leave it out")
        return self
