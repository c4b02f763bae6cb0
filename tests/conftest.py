import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.daemon import Daemon  # noqa: E402
from support.tools import ALICE, need_root, newest_git  # noqa: E402
from support.world import World  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("GITWITNESS_TEST_EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# This suite is as exposed to a hook's GIT_DIR as any other.
for name in [name for name in os.environ if name.startswith("GIT_") and name != "GIT_SSL_CAINFO"]:
    del os.environ[name]


@pytest.fixture
def scratch():
    """Unlike tmp_path, other users can enter it, and it is short enough for a socket."""
    path = Path(tempfile.mkdtemp(prefix="gw-")).resolve()
    path.chmod(0o755)
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def make_world(scratch):
    worlds = []

    def make(**options):
        worlds.append(World(scratch / f"w{len(worlds)}", **options))
        return worlds[-1]

    yield make
    for each in worlds:
        each.close()


@pytest.fixture
def plain_world(make_world):
    """For tests that need no privilege."""
    return make_world()


@pytest.fixture
def world(make_world):
    need_root()
    return make_world()


@pytest.fixture(params=["system git", "newest git"])
def any_git(request):
    return newest_git() if request.param == "newest git" else None


@pytest.fixture
def alice(make_world):
    """A world that belongs to an unprivileged user."""
    need_root()
    return make_world(user=ALICE)


@pytest.fixture
def daemon(alice):
    started = Daemon(alice, "--watch", alice.live, "--watch", alice.root / "jobs/*/*")
    yield started
    assert "Traceback" not in started.log
