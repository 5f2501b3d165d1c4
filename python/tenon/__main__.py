"""The `tenon` command."""

import os
import signal
import sys

from tenon import _native


def main() -> int:
    """Runs the command line, and gives its exit status."""
    # Ctrl-C is for the command to answer, as the native one does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = _native.command(["tenon", *sys.argv[1:]])
    if status and "mpi4py.MPI" in sys.modules:
        # Ending MPI would wait for the other ranks. Without that, the launcher ends them.
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(main())
