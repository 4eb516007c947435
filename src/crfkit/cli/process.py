"""How the process starts and ends: signals, the log, and errors as one line."""

import contextlib
import gc
import io
import logging
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

from crfkit.errors import InputError
from crfkit.formats.outputs import unfinished_outputs


def _stop(number: int, _: FrameType | None) -> NoReturn:
    """Leave at once. The compiler can swallow a KeyboardInterrupt, or hold up a thread."""
    for path in list(unfinished_outputs):
        path.unlink(missing_ok=True)
    show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""
    with contextlib.suppress(OSError):  # The terminal may be gone.
        os.write(2, show_cursor + b"crfkit: interrupted\n")
    os._exit(128 + number)


def _fail(message: str) -> NoReturn:
    sys.exit("crfkit: " + " ".join(message.splitlines()))


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # The progress bar swaps sys.stderr.


def main() -> None:
    if sys.stderr is None:  # It was closed, and `print` would fall back to standard output.
        sys.stderr = io.StringIO()
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _stop)
    log = logging.getLogger("crfkit")
    log.addHandler(_ToStandardError())
    log.setLevel(logging.INFO)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle BLAS threads spin as they start.

    from crfkit.cli.commands import app

    try:
        app(prog_name="crfkit")
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("out of memory")
    finally:
        # Collecting Numba's modules at exit takes longer than tagging a page. Triton, which
        # PyTorch may import, would report its own as leaked.
        if "triton" not in sys.modules:
            gc.freeze()
