import contextlib
import json
import re
import subprocess
import time
from xml.etree import ElementTree

import jsonschema
import pytest

from gitwitness.api import History, Query
from gitwitness.journal.sqlite import Journal
from gitwitness.model.findings import Finding, Report, timestamp
from support import samples
from support.tools import PROJECT, need

SCHEMA = json.loads((PROJECT / "docs/report.schema.json").read_text())


@pytest.fixture
def recorded(plain_world):
    old_time = timestamp(int((time.time() - 3 * 86400) * 1000))
    runs = {"new": samples.facts(repo=str(plain_world.common)), "old": samples.facts(project="other", started=old_time)}
    with contextlib.closing(Journal(str(plain_world.root / "state"))) as journal:
        findings = [samples.finding(runs["new"], f"t.py::test_a[{n}]") for n in ("1", "x y")]
        findings += [samples.finding(runs["new"], "t.py::test_ab", "ref", "refs/heads/main")]
        samples.record(journal, runs["new"], findings, ["t.py::test_a[1]", "t.py::test_ok", "t.py::test_100%"])
        samples.record(journal, runs["old"], [samples.finding(runs["old"], "t.py::test_ab", time=old_time)])
        samples.record(
            journal, samples.facts(), tests=["t.py::test_doubt"], gaps=[{"reason": "overflow", "detail": "x"}]
        )
    return plain_world


@pytest.mark.parametrize(
    ("arguments", "verdict", "count"),
    [
        ([], "violated", 4),
        (["--test", "t.py::test_a"], "violated", 2),
        (["--test", "t.py::test_a[1]"], "violated", 1),
        (["--test", "*::test_a?"], "violated", 2),
        (["--test", "t.py::test_ok"], "clean", 0),
        (["--test", "t.py::test_100%"], "clean", 0),
        (["--test", "t.py::test_1%"], "unknown", 0),
        (["--test", "t.py::TEST_OK"], "unknown", 0),
        (["--test", "t.py::test_doubt"], "incomplete", 0),
        (["--test", "t.py::test_ok", "--repo", "other"], "unknown", 0),
        (["--repo", "../wt"], "violated", 3),
        (["--repo", "other"], "violated", 1),
        (["--kind", "ref"], "violated", 1),
        (["--run", "last"], "violated", 3),
        (["--run", "nonesuch"], "unknown", 0),
        (["--host", "elsewhere"], "unknown", 0),
        (["--since", "2h"], "violated", 3),
        (["--since", "yesterday"], "violated", 3),
        (["--since", "2001-01-01", "--until", "2 days ago"], "violated", 1),
    ],
)
def test_filters(recorded, arguments, verdict, count):
    found = recorded.gitwitness("violations", "--format", "json", *arguments).json()
    assert (found["verdict"], len(found["violations"])) == (verdict, count)
    jsonschema.validate(found, SCHEMA)


def test_summary_runs_who_and_the_api(recorded, monkeypatch):
    assert re.search(r"^2 +2 .* t.py::test_ab$", recorded.gitwitness("violations", "--summary").out, re.MULTILINE)
    assert len(recorded.gitwitness("runs").out.splitlines()) == 4
    for name, count in (("Core.Bare", 3), ("main", 1), (".git/config", 3), ("nothing", 0)):
        assert len(recorded.gitwitness("who", name, "--format", "json").json()["findings"]) == count
    for name in ("GITWITNESS_STATE_DIR", "GITWITNESS_SOCKET"):
        monkeypatch.setenv(name, str(recorded.env[name]))
    with History() as history:
        assert history.violations(Query(test="t.py::test_ok"))["verdict"] == "clean"
        assert [each["test"] for each in history.who("refs/heads/main")] == ["t.py::test_ab"]


def test_a_query_with_no_journal_makes_none(plain_world):
    plain_world.gitwitness("violations").refused(0, "unknown")
    assert not (plain_world.root / "state").exists()


def test_the_schema_lists_every_field():
    assert SCHEMA["properties"].keys() == Report.__annotations__.keys()
    assert SCHEMA["$defs"]["finding"]["properties"].keys() == Finding.__annotations__.keys()


HOSTILE = "<script>alert(1)</script><img src=x>]]>&amp;```\x1b[31m\n::error::forged\r%0A\udcff"


@pytest.fixture
def hostile(world):
    flags = ["--junit", "../junit.xml", "--html", "../page.html", "--github"]
    script = 'git config a.b "$1"; git tag "$(printf "<b>\\377")"; touch ../paused; while [ -e ../paused ]; do sleep .01; done'
    job = world.start_run(
        *("gitwitness", "scope", HOSTILE, "--", "sh", "-ec", script, "sh", HOSTILE),
        flags=flags,
        env={"GITHUB_STEP_SUMMARY": world.root / "summary.md"},
    )
    with world.paused(job):
        world.sh("git tag theirs", at="sibling")
    return job.wait()


def test_users_text_stays_text(world, hostile):
    jsonschema.validate(hostile.report, SCHEMA)
    assert hostile.violations[0]["test"] == HOSTILE.replace("\udcff", "\\xff")
    assert "First cause" in hostile.err
    from_query = {
        name: world.gitwitness("violations", "--run", "last", "--format", name).out
        for name in ("text", "github", "junit")
    }
    for text in (hostile.err, from_query["text"], world.gitwitness("who", "a.b").out, world.gitwitness("commands").out):
        assert "\x1b" not in text
        assert "\r" not in text
        assert not re.search(r"(?m)^\s*::", text)
    for annotations in (hostile.out, from_query["github"]):
        assert [line.split()[0] for line in annotations.splitlines()] == ["::error", "::error"]
        assert "%250A" in annotations
    for xml in ((world.root / "junit.xml").read_text(), from_query["junit"]):
        (failure,) = ElementTree.fromstring(xml).iter("failure")
        assert "<script>alert(1)</script>" in failure.text
    outside_fences = re.sub(r"(?s)(`{4,})text\n.*?\n\1", "", (world.root / "summary.md").read_text())
    assert "<" not in outside_fences


def test_the_page_in_a_browser(world, hostile):
    page = world.root / "page.html"
    assert not re.search(r"<(script|img|link)|https?://", page.read_text())
    command = [need("chromium"), "--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run"]
    command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    # It gets a network of its own, with nothing on it.
    command = ["unshare", "--net", *command, f"--user-data-dir={world.root}/browser", "--dump-dom", page.as_uri()]
    dom = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env={"HOME": str(world.root), "PATH": world.env["PATH"]}
    ).stdout
    assert "&lt;script&gt;alert(1)" in dom
    assert "<img" not in re.sub(r'title="[^"]*"', "", dom)
    lanes = dict(re.findall(r'<div class="lane"><span>([^<]*)</span>(.*?)</div></div>', dom))
    assert (lanes["Their writes"].count("write violation"), lanes["Outsiders"].count("write outsider")) == (2, 1)
    assert "bar guilty" in lanes["Tests"]
    assert dom.count("card violation first") == 1
    assert "└─ git" in dom


def test_colour_only_on_a_terminal_that_wants_it(recorded):
    def on_terminal(**env):
        return recorded.start("script", "-qec", "gitwitness violations", "/dev/null", env=env).wait().out

    assert "\x1b[" in on_terminal()
    assert "\x1b[" not in on_terminal(NO_COLOR="1") + recorded.gitwitness("violations").out
