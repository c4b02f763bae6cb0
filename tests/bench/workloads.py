"""The body of one test for each kind of work."""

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
    (tmp_path / "f").write_text("x")
    lines = "init -q, add f, commit -qm one, tag v1, checkout -qb b, commit -qm two --allow-empty, status, log"
    for line in f"{lines}, describe --tags, config a.b c".split(","):
        subprocess.run(["git", *line.split()], cwd=tmp_path, check=True, capture_output=True)
    """,
    "unrelated file work, in Python": """
    a, b = str(tmp_path / "a"), str(tmp_path / "b")
    for _ in range(400):
        fd = os.open(a, os.O_CREAT | os.O_WRONLY); os.write(fd, b"x"); os.close(fd); os.rename(a, b)
        for _ in range(8):
            fd = os.open(b, os.O_RDONLY); os.read(fd, 1); os.close(fd)
        os.unlink(b)
    """,
    "unrelated file work, in a child process": """
    sh("mkdir a; cp -r $WORLD/origin.git a; grep -r x a | wc; rm -r a\\n" * 3, tmp_path)
    """,
    "null system calls": """
    for _ in range(50_000): os.getppid()
    """,
    "fork and exec, 200 variables": """
    environment = {f"VARIABLE_{n}": "x" * 40 for n in range(199)} | {"PYTEST_CURRENT_TEST": "a (call)"}
    sh("i=0; while [ $i -lt 60 ]; do /bin/true; i=$((i + 1)); done", env=environment)
    """,
}
