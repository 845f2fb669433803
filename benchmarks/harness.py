"""Time our code beside a peer or a floor, in the same run."""

import argparse
import compileall
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
COMMAND = [sys.executable, "-m", "alphainvest"]

# An installed package has its bytecode, as the peers do. A checkout may not.
for package in ("alphainvest", "storage"):
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def scale() -> float:
    """The factor on the usual input sizes, from --scale."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=float, default=1.0)
    return float(parser.parse_known_args()[0].scale)


def best_time(
    work: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The fastest of some runs, in seconds. The first run warms the caches for the others."""
    times = []
    for _ in range(repeats):
        began = clock()
        work()
        times.append(clock() - began)
    return min(times)


def peak_megabytes(command: list[str]) -> float:
    """The peak resident memory of a command, measured from a small parent of its own."""
    probe = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", probe, *command])) / 1024


def run(command: list[str]) -> None:
    """Run a command to its end, dropping its output."""
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def time_commands(ours: list[str], theirs: list[str], repeats: int = 3) -> tuple[float, float]:
    """The fastest run of each of two commands. They take turns, so both meet the same load."""
    turns = [[best_time(partial(run, each), 1) for each in (ours, theirs)] for _ in range(repeats)]
    return min(turn[0] for turn in turns), min(turn[1] for turn in turns)


def report(job: str, ours: float, peer: str, theirs: float, target: float | None = None) -> None:
    """Print one line. `target` is the least wanted value of the peer's time divided by ours."""
    speed = theirs / ours
    verdict = "" if target is None else f"  target {target:.3g}x {_verdict(speed >= target)}"
    print(f"{job:<52} {ours:9.3g} s | {peer:<26} {theirs:9.3g} s | {speed:7.3g}x{verdict}")


def report_memory(job: str, megabytes: float, limit: float | None = None) -> None:
    """Print one line of peak memory."""
    verdict = "" if limit is None else f"  limit {limit:.0f} MB {_verdict(megabytes <= limit)}"
    print(f"{job:<52} {megabytes:9.0f} MB{verdict}")


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
