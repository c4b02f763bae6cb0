"""GITWITNESS_TEST_SUITES=50 makes this 10,000 tests."""

import json
import os

import pytest

from support.daemon import Daemon
from support.differential import play
from support.tools import newest_git

SUITES = int(os.environ.get("GITWITNESS_TEST_SUITES", 4))


@pytest.mark.parametrize("seed", range(SUITES))
def test_no_miss_no_false_blame_and_no_gap(world, make_world, seed):
    if seed % 2:
        world = make_world(git=newest_git())
    if seed % 4 > 1:
        Daemon(world, "--watch", world.live)
    missed, wrong, gaps, guilty = play(world, seed, 200)
    assert (missed, wrong, gaps) == ([], [], []), json.dumps(wrong)
    assert guilty > 20


@pytest.mark.parametrize("seed", range(100, 100 + SUITES // 4))
def test_with_a_stuttering_agent_a_miss_is_never_silent(world, seed):
    missed, wrong, gaps, _ = play(world, seed, 200, stuttering=Daemon(world).job.pid)
    assert wrong == [], json.dumps(wrong)
    assert gaps or not missed
