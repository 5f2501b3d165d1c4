"""The manual and the completions against the command itself."""

import re
import subprocess
from pathlib import Path

import pytest

from support import command_line

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def printed(*words):
    return subprocess.run(command_line(*words), capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def flags():
    """Each command's."""
    names = set(re.findall(r"^  (\w+)  ", printed("--help"), re.M)) - {"help", "n2d2"}
    return {
        name: set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", printed(name, "--help"), re.M)) for name in names
    }


def test_every_flag_is_in_the_manual_and_every_example_s_flags_exist(flags):
    manual = "\n".join(page.read_text() for page in PAGES)
    assert {flag for own in flags.values() for flag in own} - set(re.findall(r"--[\w-]+", manual)) == set()
    examples = re.findall(rf"\btenon ({'|'.join(flags)})\b([^`\n#]*)", manual)
    assert len(examples) > 30
    for name, rest in examples:
        assert set(re.findall(r"--[\w-]+", rest)) <= flags[name], name + rest


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_bash_completes_a_flag():
    ask = 'COMP_WORDS=(tenon train --resu); COMP_CWORD=2; _tenon tenon --resu train; echo "${COMPREPLY[@]}"'
    done = subprocess.run(
        ["bash"], input=printed("completions", "bash") + ask, capture_output=True, text=True
    )
    assert done.stdout.split() == ["--resume"]
