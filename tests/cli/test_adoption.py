import pytest

from gitwitness.model.errors import UsageError
from gitwitness.model.policy_file import load_policy
from support.world import PYTEST, blamed_in

POLICY = """
[[allow]]
test = "*::test_by_test"
reason = "by test"

[[allow]]
kind = "ref"
name = "refs/heads/scratch/*"
reason = "by name"

[[allow]]
path = "info/*"
reason = "by path"
expires = 2999-01-01

[[allow]]
program = "husky"
kind = "config"
reason = "by program"

[[allow]]
test = "*::test_expired"
reason = "long ago"
expires = 2001-01-01
"""


def test_allow_rules(world):
    world.write("live/gitwitness.toml", POLICY)
    world.write("bin/husky", "#!/bin/sh\ngit config core.hooksPath .husky; exit").chmod(0o755)
    tests = """
    @pytest.mark.parametrize("n", [1])
    def test_by_test(n): sh("git tag a")
    def test_by_name(): sh("git branch scratch/x")
    def test_by_path(): sh("echo x > .git/info/exclude")
    def test_by_program(): sh("husky; husky")
    @pytest.mark.gitwitness_allow(reason="by marker", kind="ref")
    def test_by_marker(): sh("git tag b")
    @pytest.mark.gitwitness_allow(reason="too narrow", kind="ref")
    def test_does_more(): sh("git commit --allow-empty -m x")
    def test_expired(): sh("git tag c")
    def test_edits_the_policy():
        Path("gitwitness.toml").write_text('[[allow]]\\ntest = "*"\\nreason = "mine"'); sh("git tag d")
    """
    result = world.pytest(tests).expect(test_does_more="state", test_expired="ref", test_edits_the_policy="ref")
    assert {each["reason"] for each in result.report["allowed"]} == {
        f"by {x}" for x in ("test", "name", "path", "program", "marker")
    }
    assert "3 failed, 5 passed" in result.out


def test_a_marker_needs_a_reason(world):
    world.pytest("@pytest.mark.gitwitness_allow\ndef test_a(): pass").refused(4, "reason is missing")


def test_the_baseline_fails_only_new_offenders_and_reports_stale_entries(world):
    old = """
def test_tags(): sh(f"git tag t{os.getpid()}")
def test_direct(): subprocess.run(["git", "config", "a.b", "c"], check=True)
@pytest.mark.parametrize("name", ['"é\\U0001F600'])
def test_odd(name): sh("git config c.d e")
"""
    world.gitwitness("baseline").refused(2, "no such run")
    assert world.pytest(old).status == 90
    world.gitwitness("baseline", "--check").refused(1, "new")
    world.gitwitness("baseline").refused(0, "3 new")
    assert len(blamed_in(world.pytest(old).expect().report["allowed"])) == 3
    world.gitwitness("baseline", "--check").refused(0)
    world.pytest(old.replace("git config c.d e", "git tag other-kind") + "def test_new(): sh('git tag new')").refused(
        90
    )
    assert len(world.gitwitness("violations", "--run", "last", "--format", "json").json()["violations"]) == 2
    world.suite(old.replace("git tag t", "echo "))
    world.run(*PYTEST, "-k", "test_tags").expect()
    world.gitwitness("baseline", "--check").refused(1, "stale    tests/test_case.py::test_tags", "unproven")
    world.gitwitness("baseline").refused(0, "2 in all, 0 new, 1 dropped")


def load(**files):
    return load_policy("/app", lambda path: files.get(path[5:].partition(".")[0]))


def test_a_file_as_people_save_it_reads_the_same():
    clean = load(gitwitness=POLICY.encode())
    assert len(clean.allow) == 5
    assert load(gitwitness=b"\xef\xbb\xbf" + POLICY.replace("\n", "\r\n").encode()) == clean
    assert load(gitwitness=POLICY.replace('"ref"', '"Ref"').encode()) == clean
    assert load(pyproject=POLICY.replace("[[allow]]", "[[tool.gitwitness.allow]]").encode()) == clean
    assert load(pyproject=b"not = [even toml").allow == ()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"warn_only = true", ["warn_only is not a known key", "Did you mean 'warn-only'"]),
        (b"Gaps = 'warn'", ["Did you mean 'gaps'"]),
        (b"gaps = 'wran'", ["gaps cannot be 'wran'", "Did you mean 'warn'"]),
        (b"isolate = 'yes'", ["isolate must be true or false"]),
        (b"[[allow]]\nkind = 'cofig'\nreason = 'x'", ["allow[1].kind", "'config'"]),
        (b"[[allow]]\nkind = 'ref'", ["allow[1].reason is missing"]),
        (b"[[allow]]\nreason = 'x'", ["would allow everything"]),
        (b"[[allow]]\nkind = 'ref'\nreason = 'x'\nexpires = '01/02/2027'", ["YYYY-MM-DD"]),
        (b"protected = ['../other']", ["below the worktree"]),
        (b"never-allow = ['ref']", ["not a known key"]),
        (b"gaps = ", ["not valid TOML", "Mend"]),
        (b"a = " + b"[" * 100_000, ["not valid TOML"]),
        ("gaps = 'warn'".encode("utf-16"), ["not UTF-8"]),
    ],
    ids=range(13),
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(content, words):
    with pytest.raises(UsageError) as caught:
        load(gitwitness=content)
    assert all(word in str(caught.value) for word in ["/app/gitwitness.toml", *words]), caught.value


def test_two_policies_are_ambiguous():
    with pytest.raises(UsageError, match="both"):
        load(gitwitness=b"", pyproject=b"[tool.gitwitness]")
