"""Run benchmarks, and write their tables and the chart: python benchmarks/run.py DATA [JOB...]

`docs/benchmarks.md` is the list of jobs. Each has a table there, under a comment that names it.
"""

import gzip
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import page


def prepare(data, folder):
    """Most jobs start from CoNLL-2000 and CRF++'s chunking template."""
    for name in "train.txt", "test.txt":
        packed = data / f"sequence/conll2000/{name}.gz"
        (folder / name).write_bytes(gzip.decompress(packed.read_bytes()))
    template = data / "formats/crfpp/templates/chunking.template"
    (folder / "template").write_bytes(template.read_bytes())


def rows_of(job, data, folder):
    """In a process of its own, so that no job inherits another's memory or threads."""
    command = sys.executable, Path(__file__).resolve(), "--alone", job, data
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return [line for line in output.splitlines() if line.startswith("| ")]


def selected(names):
    """By a job's name, or its module's."""
    jobs = page.jobs()
    if unknown := set(names) - {part for job in jobs for part in job.split(".")}:
        sys.exit(f"{min(unknown)} is none of {', '.join(jobs)}")
    chosen = (job for name in names for job in jobs if name in job.split("."))
    return list(dict.fromkeys(chosen)) or jobs


def main(data, *names):
    data, failed = Path(data).resolve(), []
    with tempfile.TemporaryDirectory() as folder:
        prepare(data, Path(folder))
        for job in selected(names):
            started = time.perf_counter()
            try:
                rows = rows_of(job, data, folder)
            except subprocess.CalledProcessError:
                failed.append(job)
                continue
            page.replace_rows(job, rows)
            print(f"\n{job}, in {time.perf_counter() - started:.0f} s", *rows, sep="\n", flush=True)
    page.write_headlines()
    sys.exit(f"These failed, and keep their old tables: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--alone", job, data]:
            module, name = job.split(".")
            getattr(importlib.import_module(module), name)(Path(data))
        case []:
            sys.exit(__doc__)
        case arguments:
            main(*arguments)
