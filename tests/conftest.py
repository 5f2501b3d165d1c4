"""Tests marked `long` run only when asked for."""

import os
import sys

import pytest

# The processes that tests start must find the same modules.
os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that are marked long")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("long") and not config.getoption("long"):
            item.add_marker(pytest.mark.skip(reason="needs --long"))
