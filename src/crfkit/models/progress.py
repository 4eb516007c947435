"""The progress bar of training."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(is_shown: bool, total: int | None) -> Iterator[Callable[[int, str], None]]:
    """Give a function that takes the iteration and a line of figures."""
    if not is_shown:
        yield lambda iteration, figures: None
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("iteration {task.completed}"),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.description}"),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda iteration, figures: bar.update(task, completed=iteration, description=figures)
