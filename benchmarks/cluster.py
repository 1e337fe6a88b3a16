"""What Ray workers gain, and where the driver becomes the limit.

    python benchmarks/cluster.py

It starts a Ray on this machine, or uses the one at RAY_ADDRESS. The model is scripted, so the
driver's figures leave out HTTP and the cache, which cost the same as in a local run.
"""

import argparse
import os
import platform
import tempfile
import time
from collections.abc import Callable
from functools import partial

import strop

RAY = strop.Concurrency(backend="ray")
ECHO = strop.module("text -> answer")


def burn(steps: int, prediction: strop.Prediction, expected: strop.Prediction) -> bool:
    """A fixed amount of pure Python, which holds the interpreter's lock."""
    total = 0
    for step in range(steps):
        total += step * step % 7
    return bool(prediction.answer == expected.target)


def steps_for(seconds: float) -> int:
    answer, began = strop.Prediction(answer=1, target=1), time.thread_time()
    burn(2_000_000, answer, answer)
    return round(2_000_000 * seconds / (time.thread_time() - began))


def run(
    rows: int, metric: Callable[..., object], concurrency: strop.Concurrency | None
) -> tuple[float, float]:
    """The wall time of a logged evaluation, and this process's CPU time in all its threads."""
    data = [{"text": f"row {number}", "target": "yes"} for number in range(rows)]
    llm = strop.scripted("yes")
    with tempfile.TemporaryDirectory() as folder:
        wall, cpu = time.perf_counter(), time.process_time()
        result = strop.evaluate(
            ECHO, data, metric, llm=llm, concurrency=concurrency, dir=folder, progress=False
        )
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    assert result.status == "complete" and result.mean_score == 1, result
    return wall, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000, help="rows for the CPU-bound metric")
    parser.add_argument("--ms", type=float, default=100, help="its CPU time for each row")
    parser.add_argument("--quick-rows", type=int, default=20_000, help="rows for a quick metric")
    options = parser.parse_args()
    rows, many = options.rows, options.quick_rows
    heavy, quick = partial(burn, steps_for(options.ms / 1000)), strop.detect_exact()

    run(1, quick, None)  # so that strop's own imports count for neither side
    first, _ = run(1, quick, RAY)
    workers, fixed_cpu = run(1, quick, RAY)
    local, _ = run(rows, heavy, None)
    spread, heavy_cpu = run(rows, heavy, RAY)
    quick_local, local_cpu = run(many, quick, None)
    quick_spread, quick_cpu = run(many, quick, RAY)

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(f"| {rows:,} rows, {options.ms:g} ms of CPU each | Seconds | Speed-up |\n|---|---|---|")
    for name, seconds in {
        "Local": local,
        "Ray, with starting Ray and the workers": spread + first - workers,
        "Ray, with starting the workers": spread,
        "Ray, start-up left out": spread - workers,
    }.items():
        print(f"| {name} | {seconds:.1f} | {local / seconds:.2f} |")
    print(f"\nStarting Ray took {first - workers:.1f} s, and a run's workers {workers:.1f} s.\n")

    print("| Rows, with one model call each | Driver's CPU a row | Most rows a second |")
    print("|---|---|---|")
    heavy_row = (heavy_cpu - fixed_cpu) / rows
    for name, cpu in {
        "Local, quick metric": local_cpu / many,
        "Ray, quick metric": (quick_cpu - fixed_cpu) / many,
        f"Ray, {options.ms:g} ms metric": heavy_row,
    }.items():
        print(f"| {name} | {cpu * 1000:.2f} ms | {1 / cpu:,.0f} |")
    print(
        f"\nWith {options.ms:g} ms of CPU a row, one core of the driver feeds about "
        f"{options.ms / 1000 / heavy_row:,.0f} workers; with 1 s, about {1 / heavy_row:,.0f}. "
        f"{many:,} quick rows took {quick_local:.1f} s locally and {quick_spread:.1f} s on Ray."
    )


if __name__ == "__main__":
    main()
