"""Turn what happens in a command into messages and an exit status."""

import errno
import io
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from data_prep.common.errors import UserError
from data_prep.common.progress import log, summaries
from trainer.runtime.garbage import collect_seldom
from trainer.runtime.stopping import on_stop_signal, stop

MISTAKE, STOPPED = 2, 143
_REMEDIES = {
    errno.ENOSPC: "Free some space and run the same command again; finished work is kept.",
    errno.EDQUOT: "Free some space and run the same command again; finished work is kept.",
    errno.EACCES: "Check its permissions, or choose another place.",
    errno.EROFS: "Choose a place that can be written to.",
    errno.ENOTDIR: "Part of that path is a file; choose another place.",
    errno.EEXIST: "Part of that path is a file; choose another place.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
}


def exit_status(command: Callable[[], object]) -> int:
    """Call a command, print any error for the user, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the console cannot show must not lose the results
        sys.stdout.reconfigure(errors="backslashreplace")
    collect_seldom()
    handler = _Printer()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with on_stop_signal(stop):
            command()
    except UserError as error:
        # A loader's worker hands its error on with a traceback in the message.
        log.error("%s", str(error).rpartition(f"{type(error).__name__}: ")[2].strip())
        return MISTAKE
    except KeyboardInterrupt:
        log.info("Stopped. Run the same command again to carry on.")
        return STOPPED
    except BrokenPipeError:  # as in `fieldtune inspect labels.json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        if error.errno not in _REMEDIES:
            raise
        log.error("%s: %s. %s", error.filename or "Cannot write", error.strerror, _REMEDIES[error.errno])
        return MISTAKE
    finally:
        log.removeHandler(handler)
        summaries.disabled = False
    return 0


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name == summaries.name:
            print(record.getMessage(), flush=True)
            return
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # a closed terminal must not end hours of work
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)
