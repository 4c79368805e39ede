"""Any server with OpenAI's chat or completion API.

Replies are streamed and the timeout bounds silence, not duration: retrying long replies would favour short ones.
"""

import asyncio
import json
import os
import random
import re
import time
from collections.abc import AsyncGenerator
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from pydantic import Field, ValidationError

from matheval_ray.config import Decode, Model, Seconds, Section
from matheval_ray.engines.protocol import Chunk, Engine, Request
from matheval_ray.errors import InputError, MathevalError
from matheval_ray.grading.reasoning import CLOSE, OPEN
from matheval_ray.inputs.configs import describe_faults
from matheval_ray.inputs.secrets import redact
from matheval_ray.inputs.tables import well_formed

MAX_DELAY_SECONDS = 600
_NEUTRAL = Decode(temperature=1, max_output_tokens=1).sampling() | {"top_k": -1, "min_tokens": 0}


class Options(Section):
    timeout_seconds: Seconds = 180
    max_retries: int = Field(default=6, ge=0)
    requests_per_second: Seconds | None = None
    omit: list[str] = Field(default_factory=list)
    extra_body: dict[str, Any] = Field(default_factory=dict)


class _PassingError(MathevalError):
    """A failure that may not happen again."""

    delay: float | None = None


def _retry_after(header: str) -> float | None:
    try:
        seconds = (
            float(header)
            if re.fullmatch(r"[\d.]+", header)
            else parsedate_to_datetime(header).timestamp() - time.time()
        )
    except ValueError:
        return None
    return min(max(seconds, 0), MAX_DELAY_SECONDS)


async def _read_reply(response: aiohttp.ClientResponse) -> Chunk:
    reasoning, content, usage = [], [], dict[str, Any]()
    finish = stop = None
    async for line in response.content:
        if not line.startswith(b"data:") or (data := line[5:].strip()) == b"[DONE]":
            continue
        event = json.loads(data)
        if event.get("error"):
            raise _PassingError(f"the server reported {event['error']}")
        usage = event.get("usage") or usage
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {"content": choice.get("text")}
            reasoning.append(delta.get("reasoning_content") or delta.get("reasoning") or "")
            content.append(delta.get("content") or "")
            finish, stop = choice.get("finish_reason") or finish, choice.get("stop_reason") or stop
    if finish in (None, "abort", "error"):
        raise _PassingError("the reply was not a complete event stream")
    thought, text = "".join(reasoning), "".join(content)
    if thought:
        text = OPEN + thought + (f"{CLOSE}\n{text}" if text else "")
    stop = stop if isinstance(stop, str) else None
    return Chunk(well_formed(text), (), str(finish), stop, usage.get("prompt_tokens"), usage.get("completion_tokens"))


class OpenAIEngine(Engine):
    default_slots = 256
    watched = False
    speed_options = frozenset({"timeout_seconds", "max_retries", "requests_per_second"})

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        try:
            self.options = Options.model_validate(model.runtime.options)
        except ValidationError as error:
            raise InputError(describe_faults(error, "model.runtime")) from None
        url = urlsplit(model.endpoint or "")
        route = "/chat/completions" if model.input_mode == "chat" else "/completions"
        self.url = url._replace(path=re.sub(r"(/chat)?/completions$", "", url.path.rstrip("/")) + route).geturl()
        self._key = os.environ.get(model.api_key_env or "", "").strip()
        self._omitted = set(self.options.omit)
        self._budget_key = "max_tokens"
        self._has_worked = False
        self._next_start = 0.0

    def check(self) -> None:
        model = self.model
        if not re.match(r"https?://[^/]", self.url) or not model.api_model:
            raise InputError("The openai backend needs model.endpoint (such as https://host/v1) and model.api_model.")
        if model.api_key_env and not self._key:
            raise InputError(f"model.api_key_env: {model.api_key_env} is not set. Export the API key under that name.")
        if not self._key.isprintable():
            raise InputError(f"model.api_key_env: {model.api_key_env} holds a line break. Export only the key.")
        if model.thinking is False and not model.reasoning_parameter:
            raise InputError(
                "model.thinking needs model.reasoning_parameter, such as chat_template_kwargs.enable_thinking."
            )

    def gpus(self, cluster_has_gpus: bool) -> int:
        return 0

    async def start(self) -> None:
        silence = self.options.timeout_seconds
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=silence, sock_read=silence),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            read_bufsize=4 << 20,
        )

    async def close(self) -> None:
        await self._session.close()

    def describe(self) -> str:
        return f"{self.model.api_model} at {self.url}"

    def _payload(self, request: Request) -> dict[str, Any]:
        """Neutral settings are sent too: vLLM's server would fill them in from the checkpoint's own defaults."""
        decode, prompt = request.decode, request.prompt
        settings = decode.sampling() | {"top_k": decode.top_k or -1, "min_tokens": request.min_tokens}
        settings |= {"seed": request.seed, "stream_options": {"include_usage": True}}
        payload = json.loads(json.dumps(self.options.extra_body))
        payload |= {name: value for name, value in settings.items() if name not in self._omitted}
        payload |= {"model": self.model.api_model, self._budget_key: request.max_tokens, "stream": True}
        payload |= {"messages": [m._asdict() for m in prompt.messages]} if prompt.messages else {"prompt": prompt.text}
        if decode.stop:
            payload["stop"] = decode.stop
        if self.model.reasoning_parameter and self.model.thinking is not None:
            *parents, last = self.model.reasoning_parameter.split(".")
            section = payload
            for parent in parents:
                section = section.setdefault(parent, {})
            section[last] = self.model.thinking
        return dict(payload)

    def _adapt(self, payload: dict[str, Any], complaint: str) -> bool:
        """Stop sending what the server says it doesn't know, where that changes no distribution."""
        named = set(re.findall(r"\w+", complaint))
        if (
            "max_tokens" in payload
            and "max_completion_tokens" in named
            and re.search("(?i)unsupported|not supported", complaint)
        ):
            self._budget_key = "max_completion_tokens"
            return True
        harmless = {
            name for name, value in payload.items() if name == "stream_options" or _NEUTRAL.get(name, ...) == value
        }
        self._omitted |= harmless & named
        return bool(harmless & named)

    async def _wait_for_turn(self) -> None:
        while (wait := self._next_start - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if self.options.requests_per_second:
            self._next_start = time.monotonic() + 1 / self.options.requests_per_second

    async def _attempt(self, request: Request) -> Chunk:
        while True:
            await self._wait_for_turn()
            payload = self._payload(request)
            async with self._session.post(self.url, json=payload, allow_redirects=False) as response:
                if response.status == 200:
                    return await _read_reply(response)
                body = redact((await response.content.read(1 << 16)).decode(errors="replace"), [self._key])
            message = f"{self.url} answered {response.status}: {body[:500]}"
            if response.status in (408, 409, 429) or response.status >= 500:
                error = _PassingError(message)
                error.delay = _retry_after(response.headers.get("Retry-After", ""))
                raise error
            if response.status not in (400, 413, 422):
                raise InputError(f"{message}\nCheck model.endpoint, model.api_model and the key.")
            if not self._adapt(payload, body):
                raise MathevalError(message)

    async def generate(self, request: Request) -> AsyncGenerator[Chunk, None]:
        for attempt in range(self.options.max_retries + 1):
            try:
                reply = await self._attempt(request)
                break
            # ValueError, TypeError and AttributeError are what a reply of the wrong shape gives.
            except (_PassingError, aiohttp.ClientError, TimeoutError, ValueError, TypeError, AttributeError) as error:
                unreachable = isinstance(error, aiohttp.ClientConnectorError) and not self._has_worked
                if unreachable and attempt >= min(2, self.options.max_retries):
                    raise InputError(f"Cannot reach {self.url}: {error}. Check model.endpoint.") from None
                if attempt == self.options.max_retries:
                    raise MathevalError(f"{type(error).__name__.strip('_')}: {error}") from None
                if (delay := getattr(error, "delay", None)) is not None:  # the server asked all requests to wait
                    self._next_start = max(self._next_start, time.monotonic() + delay)
                else:
                    await asyncio.sleep(min(2**attempt, 30) * random.uniform(0.5, 1))
        self._has_worked = True
        yield reply
