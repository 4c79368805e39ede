"""A simulated engine whose tokens depend only on a sample's key and their position.

A problem's text gives its success rate, as in `p=0.25`; the right answer is always 7. Options, under `model.runtime`:
`length` and `sigma` (lognormal), `token_seconds`, `chunk`, `salt`, `poison` ({"id/index": "raise" | "exit" | "dead"}),
`broken` (fail to start), and `desk`, a folder where it logs what it generates and takes orders to fail.
"""

import asyncio
import hashlib
import math
import os
import re
import time
from pathlib import Path
from statistics import NormalDist

from matheval_ray.engines import Chunk, Engine, EngineDeadError, TokenEngine

ANSWER_TOKENS = 1000


def script(problem_id, sample_idx, p, options):
    """All of a sample's tokens, as a function of position, and how many there are."""
    raw = hashlib.sha256(f"{options.get('salt', '')}/{problem_id}/{sample_idx}".encode()).digest()
    luck, spread, wrong, base = ((int.from_bytes(raw[at : at + 4]) + 0.5) / 2**32 for at in (0, 4, 8, 12))
    median = options.get("length", 8) * ((3 - 2 * p) if options.get("harder_is_longer") else 1)
    length = max(2, round(median * math.exp(options.get("sigma", 0.5) * NormalDist().inv_cdf(spread))))
    answer = 7 if luck < p else 8 + int(12 * wrong**2)
    return (lambda at: ANSWER_TOKENS + answer if at == length - 1 else int(base * 1e9 * (at + 1)) % 997), length


def spell(tokens):
    return "".join(
        f" w{token}" if token < ANSWER_TOKENS else f" \\boxed{{{token - ANSWER_TOKENS}}}" for token in tokens
    )


def success_rate(text):
    return float(re.search(r"p=([\d.]+)", text)[1])


def expected_text(problem, sample_idx, options, budget=10**9):
    token, length = script(problem["id"], sample_idx, success_rate(problem["problem"]), options)
    return spell(map(token, range(min(length, budget))))


class Scripted(TokenEngine):
    speed_options = frozenset({"token_seconds", "chunk", "poison", "broken", "desk"})

    async def start(self):
        self.options = self.model.runtime.options
        if self.options.get("broken"):
            raise RuntimeError("CUDA out of memory (scripted)")
        self.desk = self.options.get("desk") and Path(self.options["desk"])
        if self.desk:
            self.meter = (self.desk / f"meter-{os.getpid()}-{os.getppid()}").open("a", buffering=1)
            self.meter.write(f"ready {time.time()}\n")

    def detokenize(self, token_ids):
        return spell(token_ids)

    async def _obey(self):
        if (self.desk / f"dead-{os.getpid()}").exists():
            raise EngineDeadError("scripted death")
        if (self.desk / f"hang-{os.getpid()}").exists():
            await asyncio.Event().wait()

    async def stream(self, request):
        options = self.options
        p = success_rate(request.prompt.messages[-1].content)
        token, length = script(request.problem_id, request.sample_idx, p, options)
        fault = options.get("poison", {}).get(f"{request.problem_id}/{request.sample_idx}")
        if fault == "exit":
            os._exit(1)
        if fault:
            raise (EngineDeadError if fault == "dead" else ValueError)("poisoned sample (scripted)")
        at = len(request.prefix)
        end = min(length, at + request.max_tokens)
        while at < end:
            count, began = min(options.get("chunk", 4), end - at), time.time()
            try:
                await asyncio.sleep(count * options.get("token_seconds", 0))
                if self.desk:
                    await self._obey()
            except asyncio.CancelledError:  # an aborted request has still used the engine
                if self.desk and options.get("token_seconds"):
                    used = min(count, int((time.time() - began) / options["token_seconds"]))
                    self.meter.write(f"aborted {began} {time.time()} {used}\n")
                raise
            if self.desk:
                self.meter.write(
                    f"tokens {began} {time.time()} {count} {request.problem_id} {request.sample_idx} {at}\n"
                )
            at += count
            reason = None if at < end else "stop" if at == length else "length"
            yield Chunk(token_ids=[token(n) for n in range(at - count, at)], finish_reason=reason)


class Replies(Engine):
    """Gives `runtime.replies`: for the first phrase found in the prompt's last message, the reply for that sample."""

    speed_options = frozenset({"desk"})

    async def generate(self, request):
        options = self.model.runtime.options
        asked = request.prompt.messages[-1].content if request.prompt.messages else request.prompt.text
        if "desk" in options:
            with Path(options["desk"], "calls").open("a") as calls:
                calls.write(f"{request.problem_id}\n")
        replies = next(reply for phrase, reply in options["replies"] if phrase in asked)
        reply = replies[request.sample_idx % len(replies)] if isinstance(replies, list) else replies
        yield Chunk(reply, finish_reason="stop", output_tokens=len(reply.split()))


def read_meters(desk, kind="tokens"):
    """Each engine's log lines of one kind, split into words."""
    return {
        path.name: [line.split()[1:] for line in path.read_text().splitlines() if line.startswith(kind)]
        for path in Path(desk).glob("meter-*")
    }
