"""Training and tagging on generated corpora of 2 and 20 million tokens, and on Dask."""

import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import corpora
import numpy as np
import psutil
from measure import row

import crfkit
from crfkit.models import objective

OPEN_CLASSES = ("NN", "JJ", "VB", "RB", "CD")
ITERATIONS = 20


def generate(path, n_tokens):
    """CoNLL-2000's sentences with the open-class words drawn from an endless Zipf law.

    One tag in twenty is another token's, so that new triples of tags keep coming too.
    """
    if Path(path).exists():
        return path
    random, sentences = np.random.default_rng(0), corpora.read("train.txt")
    words, tags, labels = (np.array([r[i] for s in sentences for r in s], object) for i in range(3))
    is_open = np.array([tag.startswith(OPEN_CLASSES) for tag in tags])
    stems = np.array([tag[:2].lower() for tag in tags], object)
    ends = np.cumsum(list(map(len, sentences))) - 1
    labels = " " + labels + "\n"
    labels[ends] += "\n"
    with open(path, "w") as file:
        for first in range(0, n_tokens, len(words)):
            ranks = np.minimum(40 * random.pareto(0.62, len(words)), 1e12).astype(int).astype(str)
            noisy = np.where(random.random(len(tags)) < 0.05, random.permutation(tags), tags)
            lines = np.where(is_open, stems + ranks.astype(object), words) + " " + noisy + labels
            file.writelines(
                lines[: ends[min(ends.searchsorted(n_tokens - first), len(ends) - 1)] + 1]
            )
    return path


def watched(*command):
    """A process's seconds, its peak of anonymous memory in GB, and its output."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE) as job:
        while job.poll() is None:
            memory = psutil.Process(job.pid).memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.02)
        assert job.returncode == 0
        return time.perf_counter() - started, peak / 1e9, job.stdout.read()


def fit(path, iterations=ITERATIONS, client=None, **options):
    """The model, and the clock at each iterate."""
    clock, objectives, minimize = [time.perf_counter()], [], objective.minimize

    def timing(*arguments, **more):
        for iterate in minimize(*arguments, **more):
            clock.append(time.perf_counter())
            objectives.append(float(iterate.value))
            yield iterate

    objective.minimize = timing
    crf = crfkit.CRF(template="template", max_iterations=iterations, **options).fit(
        path, client=client
    )
    objective.minimize = minimize
    seconds = np.diff([*clock, time.perf_counter()])
    return crf, {
        "before": seconds[0],
        "iteration": statistics.median(seconds[1:-1]),
        "after": seconds[-1],
        "total": seconds.sum(),
        "objectives": objectives,
    }


def scale_training(data):
    fit("train.txt", 1)
    figures = []
    for millions, buckets in (2, 0), (20, 0), (20, 1 << 20):
        path = generate(f"{millions}m.txt", millions * 10**6)
        _, memory, output = watched(__file__, path, buckets)
        figures.append(own := json.loads(output))
        ratio = own["iteration"] / figures[0]["iteration"]
        row(
            f"{millions} M tokens{', 2^20 buckets' * bool(buckets)}: {own['weights']:,} weights",
            f"{own['before']:.1f} s before, {own['after']:.1f} s after",
            f"{own['iteration']:.3f} s, {ratio:.1f}x",
            f"{memory:.2f} GB",
        )


def scale_tagging(data):
    fit(generate("2m.txt", 2 * 10**6), 5)[0].save("model")
    watched("-m", "crfkit", "tag", "model", "test.txt", "-o", os.devnull)
    for millions in 2, 20:
        path = generate(f"{millions}m.txt", millions * 10**6)
        seconds, memory, _ = watched("-m", "crfkit", "tag", "model", path, "-o", "tagged")
        row(
            f"`crfkit tag`, {millions} M tokens",
            f"{millions / seconds:.2f} M tokens/s",
            f"{memory:.2f} GB",
        )


def scale_cluster(data):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        mock.patch.dict(os.environ),  # Dask sets OMP_NUM_THREADS to 1, which later jobs would obey.
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        for each in None, client:
            fit(["train.txt"] * 2, 1, each)
        for work, path in ("0.2 M", "train.txt"), ("2 M", generate("2m.txt", 2 * 10**6)):
            (here, ours), (there, theirs) = (
                fit(path, None, each, n_jobs=1 if each else 2) for each in (None, client)
            )
            totals = [own["total"] for own in (ours, theirs)]
            cells = [
                f"{own['iteration']:.3f} s, {t:.1f} s"
                for own, t in zip((ours, theirs), totals, strict=True)
            ]
            gaps = [
                abs(a / b - 1)
                for a, b in zip(ours["objectives"], theirs["objectives"], strict=False)
            ]
            gap = abs(there.objective_ / here.objective_ - 1)
            steps = f"{len(ours['objectives'])} and {len(theirs['objectives'])} iterations"
            ratios = f"{theirs['iteration'] / ours['iteration']:.2f}x, {totals[1] / totals[0]:.2f}x"
            row(
                f"{work} tokens, {here.n_weights_:,} weights, {steps}",
                *cells,
                ratios,
                f"{max(gaps[:10]):.0e}, {max(gaps):.0e}, {gap:.0e}",
            )


def scale_threads(data):
    """An iteration laid out for many threads, and run on one. Kernels release the GIL."""
    from numba.core.registry import CPUDispatcher

    from crfkit._native import threads

    in_kernels = [0.0]

    def clocked(kernel, *arguments):
        started = time.perf_counter()
        result = kernel(*arguments)
        in_kernels[0] += time.perf_counter() - started
        return result

    path = generate("20m.txt", 20 * 10**6)
    fit("train.txt", 1)
    run_shares, minimize, wrapped = threads.run_shares, objective.minimize, []
    threads.run_shares = lambda work, items, _: run_shares(work, items, 1)
    for module in [m for name, m in sys.modules.items() if name.startswith("crfkit.")]:
        wrapped += [(module, n, k) for n, k in vars(module).items() if isinstance(k, CPUDispatcher)]
    for n_threads in 2, 32:

        def measure(*arguments, **more):
            iterates = minimize(*arguments, **more)
            yield from itertools.islice(iterates, 4)
            for module, name, kernel in wrapped:
                setattr(module, name, functools.partial(clocked, kernel))
            in_kernels[0], started = 0, time.perf_counter()
            yield from itertools.islice(iterates, 5)
            seconds = time.perf_counter() - started
            for module, name, kernel in wrapped:
                setattr(module, name, kernel)
            serial = 1 - in_kernels[0] / seconds
            row(
                f"laid out for {more['n_threads']} threads",
                f"{seconds / 5:.2f} s",
                f"{serial:.1%}",
            )

        objective.minimize = measure
        fit(path, None, n_jobs=n_threads)
    threads.run_shares, objective.minimize = run_shares, minimize


if __name__ == "__main__":
    model, times = fit(sys.argv[1], buckets=int(sys.argv[2]) or None)
    model.save("model")
    print(json.dumps(times | {"weights": model.n_weights_}))
