"""A pytest suite for each kind of work. Each prints the seconds that its tests took, less pytest's start."""

CONFTEST = """
import time
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtestloop():
    started = time.perf_counter()
    yield
    open("../seconds", "w").write(str(time.perf_counter() - started))
"""

SNAPSHOT_GUARD = """
import subprocess
import pytest

def snapshot():
    commands = ("rev-parse HEAD", "for-each-ref", "config --local --list")
    return [subprocess.run(["git", *command.split()], capture_output=True).stdout for command in commands]

@pytest.fixture(autouse=True)
def unchanged():
    before = snapshot()
    yield
    assert snapshot() == before
"""

WORKLOADS = {
    "git-heavy tests": """
        @pytest.mark.parametrize("n", range(25))
        def test_fixture_work(n, tmp_path):
            (tmp_path / "f").write_text("x")
            for line in ("init -q", "add f", "commit -qm one", "tag v1", "checkout -qb b", "commit -qm two --allow-empty",
                         "status", "log", "describe --tags", "config a.b c"):
                subprocess.run(["git", *line.split()], cwd=tmp_path, check=True, capture_output=True)
        """,
    "unrelated file work": """
        def test_files(tmp_path):
            a, b = str(tmp_path / "a"), str(tmp_path / "b")
            for _ in range(6000):
                fd = os.open(a, os.O_CREAT | os.O_WRONLY); os.write(fd, b"x"); os.close(fd); os.rename(a, b)
                for _ in range(8):
                    fd = os.open(b, os.O_RDONLY); os.read(fd, 1); os.close(fd)
                os.unlink(b)
        """,
    "null system calls": """
        def test_calls():
            for _ in range(2_000_000): os.getppid()
        """,
    "fork and exec, 200 variables": """
        def test_storm():
            environment = {**os.environ, **{f"VARIABLE_{n}": "x" * 40 for n in range(200 - len(os.environ))}}
            sh("i=0; while [ $i -lt 1000 ]; do /bin/true; i=$((i + 1)); done", env=environment)
        """,
}
