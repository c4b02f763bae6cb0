"""What is made between the opening of a directory and its mark has no event, so the listing must hold it."""

import sys

import pytest

from support.tools import need

ON_BTRFS = 'truncate -s 300M image; mkfs.btrfs -q image >&2; mkdir fs; mount -o loop image fs; cp -a live fs; exec "$@"'
JUST_BEFORE_THE_MARK = """
import os
from gitwitness.kernel.fanotify import Group
real_mark = Group.mark
def mark(group, directory, name, mask):
    if os.path.samestat(os.fstat(directory), os.stat(parent)):
        os.makedirs(f"{parent}/late/.git", exist_ok=True)
    real_mark(group, directory, name, mask)
Group.mark = mark
"""
IN_A_GIT_DIR = """
from gitwitness.engine.marks import Marks
from gitwitness.git.discovery import discover
from gitwitness.git.files import LOCAL
from gitwitness.git.layout import Layout
parent = os.path.abspath("fs/live/.git/refs/heads")
marks = Marks(Layout(discover(parent, {}), {}), LOCAL, True, print)
print(*(path for path, _, _ in marks.discover(parent)))
"""
AMONG_CHECKOUTS = """
from gitwitness.daemon.finder import Finder
parent = os.path.abspath("fs")
Finder(print).look_for([f"{parent}/*"])
"""


@pytest.mark.parametrize("script", [IN_A_GIT_DIR, AMONG_CHECKOUTS], ids=["in a git dir", "among checkouts"])
def test_an_entry_made_just_before_the_mark_is_found_on_btrfs(world, script):
    need("mkfs.btrfs")
    command = ("unshare", "--mount", "sh", "-ec", ON_BTRFS, "sh", sys.executable, "-c", JUST_BEFORE_THE_MARK + script)
    result = world.start(*command, at=".").wait()
    assert any(path.endswith("/late") for path in result.out.split()), result.text
