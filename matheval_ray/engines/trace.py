"""One sample from its first token to its last, through any turns with the Python tool."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from matheval_ray.boxes import last_box
from matheval_ray.config import Tools
from matheval_ray.engines.protocol import Chunk, Engine, Request, TokenEngine
from matheval_ray.engines.sandbox import Step, execute
from matheval_ray.errors import MathevalError
from matheval_ray.grading.reasoning import OPEN, split_reasoning
from matheval_ray.records import Message, Prompt, Sample, derive_seed

OUTPUT_FENCE = "```output"
LAST_TURN = "\nThe code cannot be run again. Give the final answer now."
_CODE = re.compile(r"```(?:python|py)[ \t]*\n(.*?)```", re.DOTALL)


def tool_call(text: str) -> str | None:
    """The turn's Python, unless it goes on to box an answer."""
    blocks = list(_CODE.finditer(text))
    return "\n".join(block[1] for block in blocks) if blocks and last_box(text[blocks[-1].end() :]) is None else None


class Trace:
    """`changed(trace, new_tokens)` is called for each chunk, and when the trace leaves or rejoins the engine."""

    def __init__(self, engine: Engine, changed: Callable[["Trace", int], None]) -> None:
        self.engine, self._changed = engine, changed
        self.tokens: list[int] = []
        """The output so far, from which the sample could be continued."""
        self.resumes = 0
        self.in_engine = True

    async def _turn(self, request: Request) -> tuple[str, str, Chunk]:
        """The reasoning, the final text, and the last chunk with the turn's token count."""
        self.tokens, text = list(request.prefix), []
        async with aclosing(self.engine.generate(request)) as chunks:
            async for chunk in chunks:
                text.append(chunk.text)
                self._changed(self, chunk.output_tokens or len(chunk.token_ids) or 1)
                if chunk.finish_reason:
                    break
                self.tokens += chunk.token_ids
            else:
                raise MathevalError("The engine's stream ended without a finish reason.")
            if chunk.finish_reason not in ("abort", "error"):
                await anext(chunks, None)  # let it end by itself: closing it early would send an abort
        if chunk.finish_reason in ("abort", "error"):
            raise MathevalError(f"The engine ended the request with '{chunk.finish_reason}'.")
        streams_ids = isinstance(self.engine, TokenEngine)
        count = len(self.tokens) + len(chunk.token_ids)
        if chunk.output_tokens is None and (count or streams_ids):
            chunk = chunk._replace(output_tokens=count)
        # A server may keep the reasoning to itself, so there a reply that ended by itself is an answer.
        thinks = bool(self.engine.model.thinking) and (streams_ids or chunk.finish_reason == "length")
        return *split_reasoning("".join(text), thinks or request.prompt.text.rstrip().endswith(OPEN)), chunk

    async def _use_tool(self, code: str, tools: Tools, sandboxes: asyncio.Semaphore) -> Step:
        self.in_engine = False
        self._changed(self, 0)
        async with sandboxes:
            step = await execute(code, tools)
        self.in_engine = True
        self._changed(self, 0)
        return step

    async def run(
        self, request: Request, problem_idx: int, tools: Tools | None, sandboxes: asyncio.Semaphore
    ) -> Sample:
        """With tools, all turns share the token budget, and only the last is the final text."""
        first, earlier, spent = request, "", 0
        steps: list[Step] = []
        if tools:
            request = replace(
                request, decode=request.decode.model_copy(update={"stop": [*request.decode.stop, OUTPUT_FENCE]})
            )
        while True:
            reasoning, final, end = await self._turn(request)
            spent += end.output_tokens or 0
            finish = str(end.finish_reason)
            code = tool_call(final) if tools and finish != "length" and len(steps) + 1 < tools.max_turns else None
            if not tools or code is None:
                break
            if spent >= first.max_tokens:
                finish = "length"
                break
            steps.append(await self._use_tool(code, tools, sandboxes))
            result, prompt = f"{OUTPUT_FENCE}\n{steps[-1].output}\n```\n", request.prompt
            said = reasoning + final + "\n" * (not final.endswith("\n"))
            earlier += said + result
            if prompt.messages:
                reply = result + LAST_TURN * (len(steps) + 1 == tools.max_turns)
                prompt = Prompt(messages=(*prompt.messages, Message("assistant", said), Message("user", reply)))
            else:
                prompt = Prompt(prompt.text + said + result)
            seed, least = derive_seed(first.seed, "turn", len(steps)), max(0, first.min_tokens - spent)
            request = replace(request, prompt=prompt, seed=seed, max_tokens=first.max_tokens - spent, min_tokens=least)
        return Sample(
            first.dataset,
            first.problem_id,
            problem_idx,
            first.sample_idx,
            earlier + reasoning,
            final,
            finish,
            end.stop_string,
            prompt_tokens=len(first.prompt.token_ids) or end.prompt_tokens,
            output_tokens=None if end.output_tokens is None else spent,
            resumes=self.resumes,
            steps=json.dumps([step._asdict() for step in steps]) if tools else None,
        )
