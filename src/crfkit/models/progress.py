"""The progress bar."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    is_shown: bool, total: int | None, count: str = "iteration {}"
) -> Iterator[Callable[[int, str], None]]:
    """Give a function that takes the count so far and a line of text."""
    if not is_shown:
        yield lambda iteration, figures: None
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn(count.format("{task.completed}")),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda iteration, figures: bar.update(task, completed=iteration, description=figures)


@contextlib.contextmanager
def percent_bar(is_shown: bool) -> Iterator[Callable[..., None]]:
    """Give a function that takes the share done, from 0 to 1, and optionally a line of text."""
    with progress_bar(is_shown, 100, "{}%") as show:
        yield lambda share, text="": show(int(100 * share), text)
