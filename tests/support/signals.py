"""Freezing processes that a test started."""

from contextlib import contextmanager, suppress

import psutil


def family(process):
    """Anything with a `pid`, and its descendants."""
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


@contextmanager
def frozen(*processes):
    stopped = [psutil.Process(process.pid) for process in processes]
    try:
        for process in stopped:
            process.suspend()
        yield
    finally:
        for process in stopped:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def has_ended(process):
    """For a `psutil.Process`. An orphan stays a zombie where nothing reaps it."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
