"""What a backend implements."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from matheval_ray.config import Decode, Model
from matheval_ray.records import Prompt


@dataclass(frozen=True)
class Request:
    """One sample, or what is left of it. The token limits count new tokens only, after `prefix`."""

    dataset: str
    problem_id: str
    sample_idx: int
    prompt: Prompt
    seed: int
    decode: Decode
    max_tokens: int
    min_tokens: int = 0
    prefix: Sequence[int] = ()
    """Output tokens from a checkpoint, to continue from. Only a `TokenEngine` is given any."""


class Chunk(NamedTuple):
    """New output. The last chunk has a finish reason: `length` if the budget ran out, otherwise usually `stop`."""

    text: str = ""
    token_ids: Sequence[int] = ()
    finish_reason: str | None = None
    stop_string: str | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    """The total, on the last chunk of an engine that gives no token ids."""


class Engine(ABC):
    """Built in the driver, to check its config, and again in each replica. Do slow work in `start`."""

    default_slots: ClassVar[int] = 64
    local_weights: ClassVar[bool] = False
    """Whether `model.path` is a Hugging Face checkpoint, which is then pinned and fingerprinted,
    and prompts tokenised.
    """
    watched: ClassVar[bool] = True
    """Whether `cluster.stall_seconds` without output means that the engine has hung."""
    speed_options: ClassVar[frozenset[str]] = frozenset()
    """Its own `runtime` keys that may change between the starts of one run."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.slots = model.runtime.max_num_seqs or self.default_slots
        """How many requests to keep in flight."""
        self.backlog = self.slots
        """How many of those may be waiting for their first token."""

    def check(self) -> None:  # noqa: B027 (optional)
        """Raise `InputError` for a config that cannot work. It runs in the driver."""

    def gpus(self, cluster_has_gpus: bool) -> int:
        return self.model.runtime.tensor_parallel_size if cluster_has_gpus else 0

    async def start(self) -> None:  # noqa: B027
        """Load the model."""

    async def close(self) -> None:  # noqa: B027
        """Free the model."""

    def describe(self) -> str:
        """The engine's version and hardware, stored with each sample."""
        return type(self).__name__

    @abstractmethod
    def generate(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Stream one sample; cancellation aborts it. Raise `EngineDeadError` if no later request can work either."""


class TokenEngine(Engine):
    """An engine that streams token ids. Its samples are checkpointed, and its stop strings are applied here."""

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Yield the token ids that follow `request.prefix`, the last of them together with the finish reason."""

    @abstractmethod
    def detokenize(self, token_ids: Sequence[int]) -> str: ...

    def _find_stop(self, tokens: list[int], checked: int, stops: list[str]) -> tuple[int, str, str] | None:
        """The first token after `checked` that completes a stop string: its position, the text
        before, and the string.
        """
        reach = max(len(stop.encode()) for stop in stops) + 2
        tail = self.detokenize(tokens[max(0, checked - reach) :])
        if not any(stop in tail for stop in stops):
            return None
        seen = len(self.detokenize(tokens[:checked]).rstrip("\ufffd"))
        for count in range(checked + 1, len(tokens) + 1):
            text = self.detokenize(tokens[:count])
            if hits := [(at, stop) for stop in stops if (at := text.find(stop, max(0, seen - len(stop) + 1))) >= 0]:
                at, stop = min(hits)
                return count, text[:at], stop
            seen = len(text.rstrip("\ufffd"))
        return None

    async def generate(self, request: Request) -> AsyncGenerator[Chunk, None]:
        tokens, decode = list(request.prefix), request.decode
        if request.max_tokens <= 0:
            yield Chunk(self.detokenize(tokens), finish_reason="length")
            return
        unstoppable = len(tokens) + request.min_tokens
        async with aclosing(self.stream(request)) as chunks:
            async for chunk in chunks:
                before = len(tokens)
                tokens += chunk.token_ids
                if decode.stop and (hit := self._find_stop(tokens, max(before, unstoppable), decode.stop)):
                    count, text, stop = hit
                    yield Chunk(text, tokens[before:count], "stop", stop, chunk.prompt_tokens)
                    return
                if chunk.finish_reason:
                    unprinted = chunk.finish_reason == "stop" and tokens and tokens[-1] in decode.stop_token_ids
                    chunk = chunk._replace(text=self.detokenize(tokens[:-1] if unprinted else tokens))
                yield chunk
