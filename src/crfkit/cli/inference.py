"""The command that answers questions about a UAI model."""

import enum
import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from crfkit.cli.common import Quiet, Threads, set_quiet, text_output
from crfkit.errors import InputError, check_number, plural

_log = logging.getLogger("crfkit")


class Task(enum.StrEnum):
    MAR = "MAR"
    PR = "PR"
    MAP = "MAP"


def _report(result: Any) -> None:
    if result.exact:
        _log.info(f"Exact{'' if result.method == 'exact' else f', by {result.method}'}.")
        return
    outcome = "converged" if result.converged else "did not converge"
    message = f"Approximate: {result.method} {outcome} in {plural(result.iterations, 'iteration')}."
    if getattr(result, "bound", float("inf")) < float("inf"):
        message += (
            f" The best is at most {result.bound - result.score:.6g} higher in log probability."
        )
    _log.warning(message)


def infer(
    model: Annotated[Path, Argument(help="A MARKOV or BAYES model in UAI format, gzipped or not.")],
    evidence: Annotated[Path | None, Option(help="A UAI evidence file.")] = None,
    task: Annotated[
        Task, Option(case_sensitive=False, help="Marginals, log10 Z, or the best assignment.")
    ] = Task.MAR,
    output: Annotated[
        Path | None, Option("--output", "-o", help="[default: standard output]")
    ] = None,
    method: Annotated[
        str, Option(help="auto, exact or bp; for MAR, gibbs; for MAP, trws or cuts.")
    ] = "auto",
    memory: Annotated[
        float | None, Option(help="The GB that exact inference may take. [default: 2.1]")
    ] = None,
    max_iterations: Annotated[
        int | None, Option(help="Of bp, trws or cuts. [default: 200]")
    ] = None,
    tolerance: Annotated[float | None, Option(help="Of bp or trws. [default: 1e-4]")] = None,
    damping: Annotated[float | None, Option(help="Of bp. [default: 0.2]")] = None,
    sweeps: Annotated[int | None, Option(help="Of each Gibbs chain. [default: 1000]")] = None,
    seed: Annotated[int, Option(min=0, help="Of Gibbs sampling.")] = 0,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Compute marginals, log10 Z or the best assignment of a factor graph."""
    from crfkit import graph as inference
    from crfkit.formats import uai
    from crfkit.models.graph.files import read_uai

    set_quiet(quiet)
    check_number("--memory", memory or 0, "1e5")
    given = {
        "method": method,
        "memory": memory and memory * 1e9,
        "max_iterations": max_iterations,
        "tolerance": tolerance,
        "damping": damping,
        "sweeps": sweeps,
        "seed": seed,
        "n_jobs": threads,
    }
    options = {name: value for name, value in given.items() if value is not None}
    questions: dict[Task, Any] = {
        Task.MAR: inference.marginals,
        Task.PR: inference.log_partition,
        Task.MAP: inference.best,
    }
    with text_output(output, model, evidence) as stream:
        graph, samples = read_uai(model, evidence)
        lines, sizes = [], graph.variables.sizes.tolist()
        for index, observed in enumerate(samples):
            try:
                result = questions[task](graph, observed, **options)
            except inference.NoLegalPathError as error:
                sample = f"sample {index}: " if len(samples) > 1 else ""
                raise InputError(f"{evidence if observed else model}: {sample}{error}") from None
            _report(result)
            if task == Task.MAR:
                lines.append(uai.marginals_line(sizes, result.flat))
            elif task == Task.PR:
                lines.append(uai.partition_line(result.value))
            else:
                lines.append(uai.assignment_line(result.labels))
        stream.write(uai.result_text(task, lines).encode())
