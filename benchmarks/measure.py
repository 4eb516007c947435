"""Timing calls and whole processes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

# A forked child starts with its parent's peak memory, so a small process launches the real one.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status != 0)
"""


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    log: str


def timed(call, repeats=1):
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), result


def in_turns(calls, before=lambda: None):
    """Each call's median milliseconds, over five turns of at least three calls and 0.1 s."""
    times = {name: [] for name in calls}
    for _ in range(5):
        for name, call in calls.items():
            turn = []
            while len(turn) < 3 or sum(turn) < 0.1:
                before()
                started = time.perf_counter()
                call()
                turn.append(time.perf_counter() - started)
            times[name] += turn
    return {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}


def race(*calls):
    return np.array(list(in_turns(dict(enumerate(calls))).values()))


def process(program, *arguments, repeats=1, **environment):
    """Run a program of this virtual environment, and return the run of median time."""
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as output:
            done = subprocess.run(
                [sys.executable, "-S", "-c", _LAUNCHER, *command],
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
                env=os.environ | environment,
            )
            if done.returncode:
                raise RuntimeError(done.stderr)
            output.seek(0)
            runs.append(Process(*map(float, done.stderr.split()[-2:]), output.read(), done.stderr))
    return sorted(runs)[(repeats - 1) // 2]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(work, peer, ours, unit="s"):
    """A row for two costs."""
    costs = (f"{float(f'{cost:.3g}'):,g} {unit}" for cost in (peer, ours))
    row(work, *costs, f"{peer / ours:.1f}x")


def compare_rates(work, n_tokens, peer_seconds, our_seconds):
    rates = (
        f"{n_tokens / seconds / 1e6:.2f} M tokens/s" for seconds in (peer_seconds, our_seconds)
    )
    row(work, *rates, f"{peer_seconds / our_seconds:.1f}x")
