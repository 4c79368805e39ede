"""Engines without Ray: stop strings, the HTTP backend against a scripted server, and checkpoint fingerprints."""

import asyncio
import json
import struct
import time
from collections import Counter

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

import matheval_ray as me
from matheval_ray.config import Decode, Model
from matheval_ray.engines import Chunk, Request, TokenEngine, weights
from matheval_ray.engines.openai import OpenAIEngine
from matheval_ray.engines.trace import Trace
from matheval_ray.records import Message, Prompt

CHAT = Prompt(messages=(Message("user", "q"),))


class Letters(TokenEngine):
    def __init__(self, text, chunk=3, **model):
        super().__init__(Model(**model))
        self.tokens, self.chunk = list(text.encode()), chunk

    def detokenize(self, token_ids):
        return bytes(token_ids).decode(errors="replace")

    async def stream(self, request):
        for at in range(len(request.prefix), len(self.tokens), self.chunk):
            yield Chunk(
                token_ids=self.tokens[at : at + self.chunk],
                finish_reason="stop" if at + self.chunk >= len(self.tokens) else None,
            )


async def sample(engine, prefix=(), least=0, prompt=CHAT, index=0, **decode):
    settings = Decode(temperature=1, max_output_tokens=99, **decode)
    request = Request("d", "p", index, prompt, index, settings, 99 - len(prefix), max(0, least - len(prefix)), prefix)
    return await Trace(engine, lambda *_: None).run(request, 0, None, asyncio.Semaphore())


@given(st.text("aé!", min_size=1, max_size=20), st.integers(1, 5), st.integers(0, 8), st.data())
def test_a_continued_sample_stops_where_an_uninterrupted_one_does(text, chunk, least, data):
    raw, stop = text.encode(), "aé".encode()
    at = raw.find(stop, max(0, least - len(stop) + 1))
    expected = (raw[:at].decode(), at + len(stop), "aé") if at >= 0 else (text, len(raw), None)
    prefix = list(raw[: data.draw(st.integers(0, expected[1] - 1))])
    found = asyncio.run(sample(Letters(text, chunk), prefix, least, stop="aé"))
    assert (found.final, found.output_tokens, found.stop_string) == expected


def test_reasoning_that_the_template_opened_must_close():
    opened = Prompt("...<think>\n")
    assert asyncio.run(sample(Letters("so \\boxed{1}"), prompt=opened)).final == ""
    assert asyncio.run(sample(Letters("so \\boxed{1}", thinking=True))).final == ""
    assert asyncio.run(sample(Letters("so</think>\n1"), prompt=opened))[4:6] == ("so</think>\n", "1")


def event(finish=None, **delta):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n".encode()


def against(handler, work, **runtime):
    async def main():
        app = web.Application()
        app.router.add_post("/v1/chat/completions", handler)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=512).start()
        endpoint = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        engine = OpenAIEngine(Model(backend="openai", endpoint=endpoint, api_model="m", runtime=runtime))
        await engine.start()
        try:
            return await work(engine)
        finally:
            await engine.close()
            await runner.cleanup()

    return asyncio.run(main())


async def reply(request, *events, pause=0):
    response = web.StreamResponse()
    await response.prepare(request)
    for data in events:
        await response.write(data)
        await asyncio.sleep(pause)
    return response


def test_429_500_garbage_stalls_and_cut_streams_are_retried_but_a_long_reply_is_not():
    calls, times = Counter(), []

    async def handler(request):
        seed = (await request.json())["seed"]
        calls[seed] += 1
        times.append((seed, time.monotonic()))
        if calls[seed] > 1:
            return await reply(request, event(content="fine"), event("stop"))
        if seed < 2:
            return web.Response(status=(429, 500)[seed], headers={"Retry-After": "0.7"} if seed == 0 else {})
        streams = [
            (b"data: {oops\n\n",),
            (b"<html>",),
            (b"data: [1]\n\n",),
            (event(content="half"),),
            (event("abort"),),
        ]
        streams += [(event(content="stalls"), event("stop")), (*[event(content="x")] * 12, event("stop"))]
        return await reply(request, *streams[seed - 2], pause={7: 5, 8: 0.15}.get(seed, 0))

    samples = against(
        handler, lambda engine: asyncio.gather(*(sample(engine, index=n) for n in range(9))), timeout_seconds=1
    )
    assert [s.final for s in samples] == ["fine"] * 8 + ["x" * 12]
    first, second = (at for seed, at in times if seed == 0)
    assert second - first >= 0.7


def test_an_error_is_no_sample_and_reasoning_cut_short_is_a_truncated_one():
    async def failing(_):
        return web.Response(status=503, text="overloaded")

    async def cut_short(request):
        return await reply(request, event(reasoning_content="\\boxed{1}"), event("length"))

    with pytest.raises(me.MathevalError, match="503: overloaded"):
        against(failing, sample, max_retries=0)
    found = against(cut_short, sample)
    assert (found.reasoning, found.final, found.finish_reason) == ("<think>\\boxed{1}", "", "length")


def test_only_neutral_settings_are_dropped_for_a_server_that_rejects_them():
    async def strict(request):
        body = await request.json()
        if unknown := sorted(body.keys() & {"top_k", "min_p"}):
            return web.Response(status=400, text=f"Unknown parameter: '{unknown[0]}'")
        if "max_tokens" in body:
            return web.Response(status=400, text="Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
        return await reply(request, event("stop", content=str(body["max_completion_tokens"])))

    assert against(strict, sample).final == "99"
    with pytest.raises(me.MathevalError, match="top_k"):
        against(strict, lambda engine: sample(engine, top_k=20))


def test_hundreds_of_requests_are_in_flight_unless_capped():
    everyone, starts = asyncio.Barrier(300), []

    async def crowd(request):
        await everyone.wait()
        return await reply(request, event("stop"))

    async def paced(request):
        starts.append(time.monotonic())
        return await reply(request, event("stop"))

    assert len(against(crowd, lambda engine: asyncio.gather(*(sample(engine) for _ in range(300))))) == 300
    began = time.monotonic()
    against(paced, lambda engine: asyncio.gather(*(sample(engine) for _ in range(5))), requests_per_second=10)
    assert max(starts) - began >= 0.4


def test_local_weights_are_known_by_every_tensor_and_not_by_their_place(tmp_path):
    def checkpoint(name, last=b"\0", cut=0):
        header = json.dumps(
            {n: {"dtype": "U8", "shape": [9000], "data_offsets": [at, at + 9000]} for n, at in (("a", 0), ("b", 9000))}
        )
        (folder := tmp_path / name).mkdir()
        (folder / "config.json").write_text("{}")
        (folder / "model.safetensors").write_bytes(
            struct.pack("<Q", len(header)) + header.encode() + bytes(17_999 - cut) + last
        )
        return weights.identity(weights.pin(Model(path=name), {}))

    assert checkpoint("one") == checkpoint("moved") != checkpoint("trained", b"\1")
    with pytest.raises(me.InputError, match="cut short"):
        checkpoint("partial", cut=5)
