"""Each reader against real git."""

import os
import random
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gitwitness.git.config import BadConfig, parse_config
from gitwitness.git.discovery import discover
from gitwitness.git.index import describe_entry
from gitwitness.git.state import State, disk_source
from support.tools import newest_git

PIECES = [
    "[a]",
    "[A.B]",
    '[a "B c"]',
    '[a "x\\"y\\\\"]',
    '[ "s"]',
    "[]",
    "[a",
    "]",
    "k",
    "Key-2",
    "9",
    "=",
    " = ",
    "v",
    "é",
]
PIECES += [
    " ",
    "\t",
    "\n",
    "\n",
    "\n",
    "\r\n",
    "\r",
    '"',
    "\\\n",
    "\\",
    "\\n",
    "\\t",
    '\\"',
    "#",
    ";",
    "_",
    "\ufeff",
    "\nk = ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.sampled_from(["", "[s]\n", "[s]\nk = "]))
@example("# comment \\\nk = v", "[s]\n")
@example("[a][b]k\nk=a \\\n  b", "")
def test_config(text, start):
    content = (start + text).encode()
    command = [newest_git(), "config", "--no-includes", "-z", "-l", "-f", "-"]
    listed = subprocess.run(command, input=content, capture_output=True, cwd="/", env={"HOME": "/nonexistent"})
    if listed.returncode:
        with pytest.raises(BadConfig):
            parse_config(content)
        return
    expected = {}
    for entry in os.fsdecode(listed.stdout).split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        expected.setdefault(key, []).append(value if has_value else "true")
    assert parse_config(content) == expected


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
@pytest.mark.parametrize("ref_format", ["files", "reftable"])
@pytest.mark.parametrize("count", [3, 2000])
def test_refs(make_world, object_format, ref_format, count):
    world = make_world(git=newest_git(), init=f"--object-format={object_format} --ref-format={ref_format}")
    rng = random.Random(count)
    commits = world.sh("git tag -a -m x annotated; git rev-list HEAD").split()
    names = [f"refs/tags/{'é' * rng.randrange(40)}{number}" for number in range(count)]
    for step in ("create", "pack", "update", "delete"):
        chosen = names if step == "create" else rng.sample(names, min(count // 3, 50))
        lines = [f"delete {name}" if step == "delete" else f"update {name} {rng.choice(commits)}" for name in chosen]
        world.write("input", "\n".join([*lines, ""]))
        world.sh("git pack-refs --all" if step == "pack" else "git update-ref --stdin < ../input")
        listed = dict(
            line.split() for line in world.sh("git for-each-ref --format='%(refname) %(objectname)'").splitlines()
        )
        state = State(disk_source(str(world.common)))
        assert {name: state.ref("", name) for name in (*names, *listed)} == dict.fromkeys(names) | listed
    assert state.head("worktrees/wt/") == ("refs/heads/topic", commits[0])


@pytest.mark.parametrize("init", ["", "--object-format=sha256"])
@pytest.mark.parametrize("settings", ["index.version 2", "index.version 4", "core.splitIndex true"])
def test_index(make_world, any_git, init, settings):
    world, rng = make_world(git=any_git, init=init), random.Random(settings)
    world.sh(f"git config {settings}; git config splitIndex.maxPercentChange 100; rm .git/index; git reset -q")
    blobs = world.sh("git rev-parse HEAD:app.txt HEAD~:app.txt").split()
    paths = [f"{'d/' * rng.choice([0, 1, 120, 2600])}f{number}" for number in range(200)]
    for size in (150, 70, 5, 5):
        lines = [
            f"{rng.choice(['100644', '100755', '0'])} {rng.choice(blobs)}\t{path}" for path in rng.sample(paths, size)
        ]
        lines += [f"100644 {rng.choice(blobs)} {stage}\tconflict" for stage in (1, 2, 3)]
        world.write("input", "\n".join([*lines, ""]))
        world.sh(
            f"git update-index --index-info < ../input; git update-index --{rng.choice(['', 'no-'])}skip-worktree app.txt"
        )
        if size == 150 and "split" in settings:
            world.sh("git update-index --split-index")
        expected = set()
        for line in world.sh("git ls-files -s -t").splitlines():
            tag, mode, blob, stage, path = line.split()
            remarks = f" stage {stage}" * (stage != "0") + " skip-worktree" * (tag == "S")
            expected.add((path, f"{mode} {blob}{remarks}"))
        assert {
            (entry[0].decode(), describe_entry(entry)) for entry in State(disk_source(str(world.common))).index("")
        } == expected


def test_discovery(plain_world):
    world, rng = plain_world, random.Random(1)
    world.sh(
        "mkdir -p tmp/plain tmp/empty/.git tmp/broken; git init -q tmp/own; echo x > tmp/broken/.git; ln -s live/src ../link"
    )
    places = ["live", "live/src", "live/.git", "live/.git/refs", "wt/src", "link", "home", "origin.git"]
    places += [f"live/tmp/{name}" for name in ("plain", "empty", "own", "broken")]
    for _ in range(150):
        cwd, env = (
            world.root / rng.choice(places),
            {"GIT_CEILING_DIRECTORIES": str(world.root / rng.choice(["", *places]))},
        )
        if rng.random() < 0.3:
            env["GIT_DIR"] = rng.choice([".git", "", str(world.common), str(world.root / "wt/.git"), "../.git"])
        answer = world.start("git", "rev-parse", "--absolute-git-dir", at=cwd, env=env).wait()
        found = discover(str(cwd), env)
        assert (found and found.git_dir) == (answer.out.strip() or None), (cwd, env)
