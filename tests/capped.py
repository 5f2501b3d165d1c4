"""Runs a snippet in a process of its own, under a cap on memory and one on time."""

import subprocess
import sys

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and address-space limit")

PRELUDE = """
import resource, sys
import numpy as np
import tenon

def status(key):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(key)) * 1024

def run(path, **feeds):
    model = tenon.load(path)
    return tenon.Session(model, threads=1).run(None, feeds)

resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + int(GIBIBYTES * 2**30),) * 2)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""

REFUSAL = """
before = status("VmHWM")
try:
    {}
except tenon.Error as error:
    print(status("VmHWM") - before, error)
"""


def output(code, folder=None, seconds=120, gibibytes=1):
    """What `code` prints. It may take so much memory beyond what importing takes."""
    line = [sys.executable, "-c", f"GIBIBYTES = {gibibytes}{PRELUDE}{code}"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=seconds)
    assert done.returncode == 0 and "panicked" not in done.stderr, done.stderr
    return done.stdout


def refusal(statement, folder, gibibytes=1):
    """The message that `statement` fails with, and the most memory that it took on the way."""
    printed = output(REFUSAL.format(statement), folder, gibibytes=gibibytes)
    assert printed and "a bug in Tenon" not in printed, printed or "it was accepted"
    growth, message = printed.split(" ", 1)
    return message, int(growth)
