"""Times strop beside its peers, and rewrites the tables and the chart in docs/measurements.md.

Usage: make bench [ARGS="--only throughput start"]
"""

import argparse
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from case import requests_since_last_asked

HERE = Path(__file__).absolute().parent
DOCS = HERE.parents[1] / "docs"
ROUNDS = 7
BARE = "Bare aiohttp loop"
SMALL, LARGE = 200, 10_000

PEERS = {
    "DSPy": [("dspy", 1), ("dspy", 4), ("dspy", 32), ("dspy_async", 4), ("dspy_async", 32)],
    "pydantic-evals": [("pydantic_evals", 4), ("pydantic_evals", 32)],
    "Inspect": [("inspect", 4), ("inspect", 32)],
}
WAYS_IN = {
    "`evaluate`": "evaluate",
    "`aevaluate`": "aevaluate",
    "`Task.eval`": "task",
    "`Task.aeval`": "task_async",
    "`run_dataset`": "run_dataset",
    "`arun_dataset`": "arun_dataset",
    "`strop eval`, with process start": "command",
    "Sync `Module` and sync metric": "sync_module",
    "Trace-aware sync metric": "trace_metric",
    "Model-graded scorer (2 requests a row)": "judged",
    "`react` with a sync tool (2 requests a row)": "react",
    "20 demos": "demos",
    "Responses, priced": "responses",
    "Anthropic Messages, priced": "anthropic",
    "Gemini, priced": "gemini",
    "Ollama": "ollama",
    "CSV": "csv",
    "TSV": "tsv",
    "JSON": "json_file",
    "JSON Lines": "jsonl",
    "Excel": "xlsx",
    "Parquet": "parquet",
    "pandas": "data_frame",
}
REQUESTS_A_ROW = {"judged": 2, "react": 2}
REQUESTS_A_ROW |= dict.fromkeys(["rerun", "dspy_rerun", "read_log", "get_samples", "compare"], 0)

MEMORY = """
import sys, strop
llm = strop.chat("compatible/m", base_url=sys.argv[1])
task = strop.Task(strop.module("question -> answer"), sys.argv[2], strop.detect_match(), llm=llm)
assert "1.000" in str(task.eval(concurrency=64))
"""


class Bench:
    def __init__(self, port, peers):
        self.port, self.peers = port, peers

    def url(self, delay=0, most=0):
        return f"http://127.0.0.1:{self.port}/{delay}/{most}"

    def python(self, case):
        return self.peers if case.startswith("peer.") and case != "peer.bare" else sys.executable

    def process(self, *command):
        """Run with an empty cache. Gives its output, its seconds and its peak megabytes."""
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
            caches = dict.fromkeys(("STROP_CACHE_DIR", "DSPY_CACHEDIR"), folder)
            env = (
                os.environ | caches | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "STROP_LOG_DIR": ""}
            )
            env.pop("PYTHONDONTWRITEBYTECODE", None)
            began = time.perf_counter()
            with subprocess.Popen(
                list(map(str, command)), cwd=folder, env=env, stdout=subprocess.PIPE, stderr=errors
            ) as child:
                output = child.stdout.read().decode()
                _, status, usage = os.wait4(child.pid, 0)
                seconds = time.perf_counter() - began
            if status:
                errors.seek(0)
                raise SystemExit(f"{command} failed:\n{errors.read()[-3000:]}")
        return output, seconds, usage.ru_maxrss / 1024

    def rate(self, case, rows, in_flight, **server):
        """Rows a second in one run, having checked the score and the number of requests."""
        script = self.python(case), HERE / "case.py", case
        output = self.process(*script, self.url(**server), rows, in_flight)[0]
        seconds, score, requests = map(float, output.split()[-3:])
        expected = rows * REQUESTS_A_ROW.get(case.partition(".")[2], 1)
        if (score, requests) != (1, expected):
            raise SystemExit(f"{case} scored {score} in {requests} requests, not {expected}.")
        print(case, rows, in_flight, server, round(rows / seconds), file=sys.stderr)
        return rows / seconds

    def rates(self, cases, rounds=ROUNDS, **server):
        """Each case's median rate. They take turns, since a shared machine has slow spells."""
        runs = [[self.rate(*case, **server) for case in cases.values()] for _ in range(rounds)]
        return dict(zip(cases, map(statistics.median, zip(*runs, strict=True)), strict=True))

    def at_best(self, settings, rows, **server):
        """The case of a peer at whichever of its settings is fastest."""
        cases = [(f"peer.{case}", rows, in_flight) for case, in_flight in settings]
        rates = self.rates({case: case for case in cases}, 2, **server)
        return max(rates, key=rates.get)

    def throughput(self):
        def ours(rows):
            cases = {name: (f"strop.{case}", rows, 64) for name, case in WAYS_IN.items()}
            return cases | {"`evaluate`, adaptive concurrency": ("strop.evaluate", rows, 0)}

        others = {BARE: self.at_best([("bare", 16), ("bare", 64)], LARGE)}
        others |= {name: self.at_best(settings, 600) for name, settings in PEERS.items()}
        rates, small = self.rates(others | ours(LARGE)), self.rates(ours(SMALL), 3)
        peers = {name: rates[name] for name in PEERS}
        bare, fastest = rates[BARE], max(peers.values())
        bars = {BARE: bare, "strop": rates["`evaluate`"], **peers}
        chart(bars, DOCS / "images" / "speed.svg")
        yield "Case", "Rows/s", "× fastest peer", "Share of bare", f"Rows/s on {SMALL} rows"
        for name, rate in rates.items():
            few = f"{small[name]:,.0f}" if name in small else ""
            yield name, f"{rate:,.0f}", f"{rate / fastest:.1f}", f"{rate / bare:.0%}", few

    def delay(self):
        yield "In flight", "Case", "Rows/s", "Share of bare"
        for in_flight, rows in ((256, 5120), (2000, 30_000)):
            cases = {BARE: "peer.bare", "strop": "strop.evaluate"}
            cases = {name: (case, rows, in_flight) for name, case in cases.items()}
            for name, settings in PEERS.items() if in_flight == 256 else ():
                ways = {(case, in_flight) for case, _ in settings}
                cases[name] = self.at_best(ways, 768, delay=200)
            rates = self.rates(cases, 3, delay=200)
            for name, rate in rates.items():
                yield f"{in_flight:,}", name, f"{rate:,.0f}", f"{rate / rates[BARE]:.0%}"

    def adaptive(self):
        yield "Rows", "Rows/s at `concurrency=50`", "Rows/s, adaptive", "Share"
        for rows in (500, 3000):
            fixed, found = (
                self.rate("strop.evaluate", rows, n, delay=100, most=50) for n in (50, 0)
            )
            yield f"{rows:,}", f"{fixed:,.0f}", f"{found:,.0f}", f"{found / fixed:.0%}"

    def rerun(self):
        dspy = self.at_best([("dspy_rerun", 1), ("dspy_rerun", 8)], 600)
        theirs, ours = self.rates({"DSPy": dspy, "strop": ("strop.rerun", LARGE, 0)}).values()
        yield "DSPy, rows/s", "strop, rows/s", "Ratio"
        yield f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}"

    def start(self):
        def one_row(case):
            return self.python(case), HERE / "case.py", case, self.url(), 0, 1

        commands = {
            "DSPy, one call": one_row("peer.dspy_call"),
            "strop, one call": one_row("strop.call"),
            "DSPy, one row evaluated": one_row("peer.dspy"),
            "strop, one row evaluated": one_row("strop.evaluate"),
            "pydantic-evals, one row evaluated": one_row("peer.pydantic_evals"),
            "Inspect, one row evaluated": one_row("peer.inspect"),
            '`python -c "import rich.console"`': (sys.executable, "-c", "import rich.console"),
            "`strop --help`": (Path(sys.executable).with_name("strop"), "--help"),
        }
        yield "From process start", "Seconds"
        for name, command in commands.items():
            yield name, f"{statistics.median(self.process(*command)[1] for _ in range(5)):.3f}"

    def reading(self):
        sizes = (1000, 100_000)
        yield "Seconds", *(f"{rows:,} rows" for rows in sizes)
        for case in ("read_log", "get_samples", "compare"):
            yield f"`{case}`", *(f"{n / self.rate(f'strop.{case}', n, 64):.3f}" for n in sizes)

    def memory(self):
        yield "Rows in a CSV file", "Peak MB", "Seconds", "µs a row"
        for rows in (100_000, 1_000_000):
            with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
                file.write("question,target\n")
                file.writelines(
                    f"Is question {n} one that deserves a yes?,yes\n" for n in range(rows)
                )
                file.flush()
                requests_since_last_asked(self.url())
                _, seconds, peak = self.process(sys.executable, "-c", MEMORY, self.url(), file.name)
            assert requests_since_last_asked(self.url()) == rows
            yield f"{rows:,}", f"{peak:.0f}", f"{seconds:.1f}", f"{seconds / rows * 1e6:.0f}"


def chart(bars, path):
    parts, most = [], max(bars.values())
    for n, (name, rate) in enumerate(bars.items()):
        y, width = 40 + 30 * n, max(2, 420 * rate / most)
        colour = "#2f6fde" if name == "strop" else "#9aa3ad"
        parts += [
            f'<text x="130" y="{y + 15}" text-anchor="end">{name}</text>',
            f'<rect x="140" y="{y}" width="{width:.0f}" height="20" rx="2" fill="{colour}"/>',
            f'<text x="{148 + width:.0f}" y="{y + 15}">{rate:,.0f}</text>',
        ]
    path.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{50 + 30 * len(bars)}" '
        'font-family="sans-serif" font-size="14" fill="#1f2328">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n'
        '<text x="140" y="24" font-weight="bold">Rows a second, on a server with no delay</text>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def publish(section, text):
    print(text, end="\n\n", flush=True)
    page = DOCS / "measurements.md"
    between = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- /{section} -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: f"{text}\n", page.read_text("utf-8")), "utf-8")


def main():
    sections = ["throughput", "delay", "adaptive", "rerun", "start", "reading", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environment")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))

    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE) as server:
        try:
            bench = Bench(
                int(server.stdout.readline()), arguments.peers.absolute() / "bin" / "python"
            )
            for section in arguments.only:
                head, *lines = getattr(bench, section)()
                table = [head, ["---"] * len(head), *lines]
                publish(section, "\n".join(f"| {' | '.join(line)} |" for line in table))
        finally:
            server.terminate()
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    hardware = f"{os.cpu_count()} cores of {cpu[1] if cpu else platform.machine()}"
    publish("machine", f"Measured on {hardware}, Linux, Python {platform.python_version()}.")


if __name__ == "__main__":
    main()
