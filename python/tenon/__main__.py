"""The `tenon` command."""

import signal
import sys

from tenon import _native


def main() -> int:
    """Runs the command line, and gives its exit status."""
    # Ctrl-C ends the command at once, as it ends the native one. Files are written atomically.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["tenon", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
