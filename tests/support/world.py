"""A scratch repository with its own HOME: origin.git, the checkout live/, and linked worktrees wt/ and sibling/."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import psutil

from support.tools import PATH, SLOWNESS, stopped, wait_until

SUITE_HEADER = '''\
import mmap, os, shutil, subprocess, sys, threading, time
from pathlib import Path
import pytest

WORLD = Path(os.environ["WORLD"])
COMMON = WORLD / "live/.git"

def sh(script, cwd=None, check=True, **options):
    """The trailing `exit` keeps git a grandchild."""
    done = subprocess.run(["sh", "-ec", script + "\\nexit"], cwd=cwd, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done.stdout.strip()

def until(ready):
    deadline = time.monotonic() + 120
    while not ready():
        assert time.monotonic() < deadline
        time.sleep(0.005)

def pause(name="paused"):
    """Until whoever runs this suite has done their part."""
    (WORLD / name).touch()
    until(lambda: not (WORLD / name).exists())

'''

HISTORY = """
git config --global user.name Developer; git config --global user.email dev@example.invalid
git init -q --bare -b main $INIT origin.git; git init -q -b main $INIT live; cd live
mkdir src; printf 'tmp/\\n' > .gitignore; echo one > app.txt; echo code > src/code.txt
git add -A; git commit -qm one; echo two > app.txt; git commit -qam two
git branch old; git remote add origin ../origin.git; git push -q -u origin main; git pack-refs --all
git worktree add -q -b topic ../wt; git worktree add -q -b sibling ../sibling
printf '#!/bin/sh\\nexit 0\\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg
"""


def blamed_in(findings):
    """Each culprit's changes, as "kind", "kind name" and "kind name=after"."""
    blamed = {}
    for finding in findings:
        who = finding["test"] or (finding["fixture"] and f"fixture:{finding['fixture']}")
        changes = blamed.setdefault(who and who.rpartition("::")[2], set())
        for change in finding["changes"]:
            named = f"{change['kind']} {change['name']}"
            changes |= {change["kind"], named, f"{named}={change.get('after', '?')}"}
    return blamed


@dataclass
class Result:
    status: int
    out: str
    err: str
    report: dict | None = None

    @property
    def text(self):
        return self.out + self.err

    @property
    def violations(self):
        return self.report["violations"]

    @property
    def gaps(self):
        return {gap["reason"] for gap in self.report["gaps"]}

    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    def expect(self, **guilty):
        """Exactly these tests are blamed, each for at least these changes, and nothing went unseen."""
        return self.expect_blamed(guilty)

    def expect_blamed(self, guilty):
        assert self.report, self.text
        blamed = blamed_in(self.violations)
        assert blamed.keys() == guilty.keys(), self.text
        for test, changes in guilty.items():
            assert set([changes] if isinstance(changes, str) else changes) <= blamed[test], self.text
        assert (self.report["verdict"], self.report["gaps"]) == ("violated" if guilty else "clean", []), self.text
        assert self.status == (90 if guilty else 0), self.text
        return self

    def refused(self, status, *words):
        assert self.status == status, self.text
        assert "Traceback" not in self.text
        assert all(word in self.text for word in words), self.text
        return self


class Job:
    """A process whose output goes to files, so that an orphan which holds them keeps nobody waiting."""

    def __init__(self, world, argv, at, env, user, report=None):
        self.files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.report = report
        identity = {"user": user, "group": user, "extra_groups": []} if user else {}
        self.process = subprocess.Popen(
            list(map(os.fsdecode, argv)),
            cwd=world.root / at,
            env={name: str(value) for name, value in (world.env | (env or {})).items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=self.files[0],
            stderr=self.files[1],
            start_new_session=True,
            **identity,
        )
        self.pid = self.process.pid
        world.jobs.append(self)

    def output(self, which):
        fd = self.files[which].fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="backslashreplace")

    def wait(self, seconds=120):
        status = self.process.wait(seconds * SLOWNESS)
        content = self.report and self.report.exists() and self.report.read_text()
        return Result(status, self.output(0), self.output(1), json.loads(content) if content else None)

    def end(self):
        if self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()
        for file in self.files:
            file.close()


class World:
    def __init__(self, root, git=None, init="", user=None, history=HISTORY):
        self.root, self.user, self.jobs = Path(root), user, []
        self.live, self.common = self.root / "live", self.root / "live/.git"
        for name in ("", "home", "tmp", "bin"):
            (self.root / name).mkdir(exist_ok=True)
            if user:
                os.chown(self.root / name, user, user)
        if git:
            (self.root / "bin/git").symlink_to(git)
        self.env = {
            "PATH": f"{self.root}/bin:{PATH}",
            "WORLD": self.root,
            "HOME": self.root / "home",
            "TMPDIR": self.root / "tmp",
            "LC_ALL": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": self.root.parent,
            "GITWITNESS_STATE_DIR": self.root / "state",
            "GITWITNESS_SOCKET": self.root / "no-daemon",
        }
        self.sh(history, at=".", env={"INIT": init})

    def start(self, *argv, at="live", env=None, user=None, report=None):
        return Job(self, argv, at, env, self.user if user is None else user, report)

    def sh(self, script, **options):
        result = self.start("sh", "-ec", script, **options).wait()
        assert result.status == 0, result.text
        return result.out.strip()

    def write(self, path, text):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        for each in (path, path.parent) if self.user else ():
            os.chown(each, self.user, self.user)
        return path

    def suite(self, tests, at="live"):
        self.write(f"{at}/tests/test_case.py", SUITE_HEADER + textwrap.dedent(tests))

    def gitwitness(self, *arguments, **options):
        return self.start("gitwitness", *arguments, **options).wait()

    def start_run(self, *command, flags=(), prefix=(), **options):
        report = self.root / f"tmp/report-{len(self.jobs)}.json"
        return self.start(
            *prefix, "gitwitness", "run", "--report", report, *flags, "--", *command, report=report, **options
        )

    def run(self, *command, **options):
        return self.start_run(*command, **options).wait()

    def as_test(self, script, name="it", **options):
        """Run a shell script as one labelled test."""
        return self.run("env", f"GITWITNESS_TEST={name}", "sh", "-ec", f"{script}\nexit", **options)

    def as_test_unheard(self, script):
        """The same with the agent stopped meanwhile, so that all of the script's events come in one batch."""
        pause = 'pause() { touch "$WORLD/$1"; while [ -e "$WORLD/$1" ]; do sleep 0.01; done; }'
        whole = f'{pause}; pause before; GITWITNESS_TEST=it sh -ec "$0"; status=$?; pause after; exit $status'
        job = self.start_run("sh", "-c", whole, f"{script}\nexit")
        wait_until((self.root / "before").exists)
        with stopped(self.agents()[0].pid):
            (self.root / "before").unlink()
            wait_until((self.root / "after").exists)
        (self.root / "after").unlink()
        return job.wait()

    def start_pytest(self, tests, *arguments, at="live", **options):
        self.suite(tests, at)
        return self.start_run(*PYTEST, *arguments, at=at, **options)

    def pytest(self, tests, *arguments, **options):
        return self.start_pytest(tests, *arguments, **options).wait()

    @contextlib.contextmanager
    def paused(self, job, name="paused"):
        """While a test waits in pause()."""
        wait_until(lambda: (self.root / name).exists() or job.process.poll() is not None, 60)
        assert (self.root / name).exists(), job.wait().text
        yield
        (self.root / name).unlink()

    def image(self, *tops):
        """Every byte and mode under these directories."""
        paths = (path for top in tops or ["live/.git"] for path in (self.root / top).rglob("*"))
        return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}

    def agents(self):
        """This world's embedded agents, which name its state directory in their arguments."""
        processes = psutil.process_iter(["cmdline"])
        return [p for p in processes if f'"{self.root}/state"' in " ".join(p.info["cmdline"] or ())]

    def close(self):
        for job in self.jobs:
            job.end()


PYTEST = ("python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "-pno:hypothesispytest", "-pno:fakefs", "tests")
