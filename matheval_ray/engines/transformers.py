"""Plain transformers, for machines without a GPU.

Requests run in waves: each distinct prompt is prefilled once, and a finished row leaves the batch.
"""

import asyncio
import os
import queue
import random
import threading
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any

from matheval_ray.engines.checkpoint import CheckpointEngine
from matheval_ray.engines.protocol import Chunk, Request
from matheval_ray.engines.weights import fetch
from matheval_ray.errors import EngineDeadError, InputError, nearest
from matheval_ray.grading.grader import worker_count

GATHER_SECONDS = 0.05
"""A wave waits this long for the requests that replace the last wave's."""


@dataclass
class _Row:
    request: Request
    chunks: "asyncio.Queue[Chunk | Exception]"
    draws: random.Random
    tokens: list[int] = field(default_factory=list)
    over: bool = False

    @property
    def given(self) -> tuple[int, ...]:
        return *self.request.prompt.token_ids, *self.request.prefix


class TransformersEngine(CheckpointEngine):
    default_slots = 32
    packages = ("transformers", "torch")
    speed_options = frozenset({"threads", "device"})

    def check(self) -> None:
        super().check()
        if unknown := self.model.runtime.options.keys() - self.speed_options:
            hint = nearest(min(unknown), [*self.speed_options, *type(self.model.runtime).model_fields])
            raise InputError(f"model.runtime: the transformers backend has no setting '{min(unknown)}'. {hint}")
        if self.model.runtime.tensor_parallel_size > 1:
            raise InputError("model.runtime.tensor_parallel_size needs model.backend: vllm.")

    async def start(self) -> None:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads crawl when anything else wants a core
        import torch
        from transformers import AutoModelForCausalLM

        runtime = self.model.runtime
        torch.set_num_threads(runtime.options.get("threads", worker_count()))
        self._device = runtime.options.get("device", "cuda" if torch.cuda.is_available() else "cpu")
        self._network = AutoModelForCausalLM.from_pretrained(
            fetch(str(self.model.path), self.model.revision, weights=True),
            dtype="float32" if (runtime.dtype, self._device) == ("auto", "cpu") else runtime.dtype,
            trust_remote_code=runtime.trust_remote_code,
        ).to(self._device)
        ends = self._network.generation_config.eos_token_id
        self._ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        self._loop = asyncio.get_running_loop()
        self._waiting: queue.SimpleQueue[_Row] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def describe(self) -> str:
        import torch
        import transformers

        device = torch.cuda.get_device_name() if self._device == "cuda" else self._device
        return f"transformers {transformers.__version__} on {device}"

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        row = _Row(request, asyncio.Queue(), random.Random(request.seed))
        self._waiting.put(row)
        try:
            while True:
                chunk = await row.chunks.get()
                if isinstance(chunk, Exception):
                    raise EngineDeadError(f"{type(chunk).__name__}: {chunk}") from chunk
                yield chunk
                if chunk.finish_reason:
                    return
        finally:
            row.over = True

    def _serve(self) -> None:
        import torch

        while True:
            rows = [self._waiting.get()]
            time.sleep(GATHER_SECONDS)
            rows += [self._waiting.get() for _ in range(self._waiting.qsize())]
            try:
                with torch.inference_mode():
                    self._wave([row for row in rows if not row.over])
            except Exception as error:  # raised again in each request
                for row in rows:
                    self._loop.call_soon_threadsafe(row.chunks.put_nowait, error)

    def _wave(self, rows: list[_Row]) -> None:
        import torch

        prompts = list(dict.fromkeys(row.given for row in rows))
        width = max(map(len, prompts), default=0)
        ids = torch.tensor([[0] * (width - len(p)) + list(p) for p in prompts], device=self._device)
        mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=self._device)
        sources, cache = [prompts.index(row.given) for row in rows], None
        while rows:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            output = self._network(
                ids, attention_mask=mask, position_ids=positions, past_key_values=cache, logits_to_keep=1
            )
            cache, logits = output.past_key_values, output.logits[:, -1].float().cpu()
            going = [(row, at) for row, at in zip(rows, sources, strict=True) if self._advance(row, logits[at].clone())]
            rows, kept = [row for row, _ in going], [at for _, at in going]
            if rows and kept != list(range(len(mask))):
                cache.reorder_cache(torch.tensor(kept, device=self._device))
            mask = torch.nn.functional.pad(mask[kept], (0, 1), value=1)
            ids = torch.tensor([row.tokens[-1:] for row in rows], device=self._device)
            sources = list(range(len(rows)))

    def _advance(self, row: _Row, logits: Any) -> bool:
        """Give the row its next token. False once it has finished."""
        if row.over:
            return False
        ends = self._ends.union(row.request.decode.stop_token_ids)
        if len(row.tokens) < row.request.min_tokens:
            logits[list(ends)] = -float("inf")
        row.tokens.append(token := _draw(logits, row))
        reason = "stop" if token in ends else "length" if len(row.tokens) >= row.request.max_tokens else None
        self._loop.call_soon_threadsafe(row.chunks.put_nowait, Chunk(token_ids=[token], finish_reason=reason))
        return reason is None


def _draw(logits: Any, row: _Row) -> int:
    """In vLLM's order: penalties, temperature, min-p, top-k, top-p."""
    import torch

    decode = row.request.decode
    if decode.repetition_penalty != 1:
        seen = list({*row.given, *row.tokens})
        logits[seen] *= decode.repetition_penalty ** -logits[seen].sign()
    if row.tokens and (decode.presence_penalty or decode.frequency_penalty):
        seen, counts = torch.tensor(row.tokens).unique(return_counts=True)
        logits[seen] -= decode.presence_penalty + decode.frequency_penalty * counts
    if not decode.temperature:
        return int(logits.argmax())
    chances, order = (logits / decode.temperature).softmax(0), None
    if decode.min_p:
        chances[chances < decode.min_p * chances.max()] = 0
    if decode.top_k or decode.top_p < 1:
        chances, order = chances.topk(min(decode.top_k or len(chances), len(chances)))
        chances[chances.cumsum(0) - chances >= decode.top_p * chances.sum()] = 0
    totals = chances.double().cumsum(0)
    choice = int(torch.searchsorted(totals, (1 - row.draws.random()) * totals[-1]))
    return choice if order is None else int(order[choice])
