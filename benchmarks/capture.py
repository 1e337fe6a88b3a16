"""The time that capturing adds to a call of the OpenAI SDK, with the trace and the cache on.

    python benchmarks/capture.py [--calls 300] [--rounds 7]

The SDK talks to a transport in this process that answers at once, so no server's noise is in the
figures. Rounds of bare and of captured calls take turns, and the medians are compared.
"""

import argparse
import asyncio
import itertools
import statistics
import tempfile
from time import perf_counter

import httpx2
import openai

import strop

SYSTEM = "You answer questions about the orders of a small shop. " * 20
REPLY = {
    "choices": [
        {"finish_reason": "stop", "message": {"role": "assistant", "content": "Yes. " * 40}}
    ],
    "usage": {"prompt_tokens": 250, "completion_tokens": 80},
}
transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=REPLY))
AT = {"base_url": "https://models.example/v1", "api_key": "sk-benchmark-0123456789abcdef"}
sdk = openai.OpenAI(**AT, http_client=httpx2.Client(transport=transport))
async_sdk = openai.AsyncOpenAI(**AT, http_client=httpx2.AsyncClient(transport=transport))
numbers = itertools.count()


def request():
    question = {"role": "user", "content": f"Has order {next(numbers)} left?"}
    return {"model": "gpt-4o-mini", "messages": [{"role": "system", "content": SYSTEM}, question]}


def sync_app(calls):
    began = perf_counter()
    for _ in range(calls):
        sdk.chat.completions.create(**request())
    return (perf_counter() - began) * 1000 / calls


async def async_app(calls):
    began = perf_counter()
    for _ in range(calls):
        await async_sdk.chat.completions.create(**request())
    return (perf_counter() - began) * 1000 / calls


def captured(app, calls):
    program = strop.module_fn("calls: int -> ms: float", app)
    run = strop.run_dataset(program, [{"calls": calls}], progress=False)
    return float(run["result"].iloc[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    bare = {sync_app: sync_app, async_app: lambda calls: asyncio.run(async_app(calls))}
    print("| Client | The SDK alone, ms | Captured, ms | Added, ms |\n|---|---|---|---|")
    for app, alone in bare.items():
        captured(app, 5)  # imports and prices
        pairs = [
            (alone(arguments.calls), captured(app, arguments.calls))
            for _ in range(arguments.rounds)
        ]
        before, after = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {app.__name__[:-4]} | {before:.3f} | {after:.3f} | {after - before:.3f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        strop.configure(cache_dir=folder)
        main()
