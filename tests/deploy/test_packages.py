import re
import shutil
import socket
import subprocess
import sys

import pytest

from support.daemon import Daemon
from support.tools import PROJECT, TOOLS, need, unavailable
from support.world import PYTEST, blamed_in

UNIT = PROJECT / "deploy/gitwitness.service"
SUITE = "def test_innocent(): sh('git status')\ndef test_guilty(): sh('git config core.bare true')"


def run(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def source(scratch):
    """A copy in a repository of its own, so that nothing here touches the real checkout."""
    copy = scratch / "source"
    shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist", "tests"))
    identity = "-c user.name=x -c user.email=x@example.invalid"
    run("sh", "-ec", f"git init -q; git add -A; git {identity} commit -qm x", cwd=copy, env={"HOME": str(scratch)})
    return copy


@pytest.mark.parametrize(
    ("version", "how"), [("3.11", "wheel"), ("3.12", "git URL"), ("3.13", "wheel"), ("3.15", "wheel")]
)
def test_installed_outside_the_checkout_it_does_its_main_job(world, source, version, how):
    python = need(TOOLS / f"python{version}/bin/python") if version != "3.11" else sys.executable
    venv = world.root / "venv"
    run(python, "-m", "venv", venv)
    target = f"git+file://{source}"
    if how == "wheel":
        run(sys.executable, "-m", "build", "--outdir", world.root, source)  # by way of the sdist
        (target,) = world.root.glob("*.whl")
    run(venv / "bin/pip", "install", "-q", target, "pytest")
    shutil.rmtree(source)
    result = world.pytest(SUITE, "-W", "error", env={"PATH": f"{venv}/bin:/usr/bin:/bin"}).expect(
        test_guilty="config core.bare=true"
    )
    assert "1 failed, 1 passed" in result.out
    assert "Warning" not in result.text


IN_DEBIAN = """
dpkg -i /w/gitwitness_*-1_all.deb
zcat /usr/share/man/man1/gitwitness.1.gz | grep -q 'gitwitness violations'
bash -ec '. /usr/share/bash-completion/completions/gitwitness; complete -p gitwitness'
test -L /etc/systemd/system/multi-user.target.wants/gitwitness.service
cd /w/live
gitwitness run -- python3 -m pytest -q || echo "embedded $?"
git config core.bare false
echo '# mine' >> /etc/gitwitness/daemon.toml
ask_daemon() {
  gitwitness daemon --config /etc/gitwitness/daemon.toml --listen off --watch /w/live & daemon=$!
  for i in $(seq 600); do gitwitness doctor | grep -q 'through the daemon' && break; done
  "$@" || :; gitwitness violations --summary; kill $daemon; wait $daemon
}
export HOME=/w/other; ask_daemon python3 -m pytest -q
git config core.bare false
dpkg -i /w/gitwitness_*-2_all.deb
tail -n 1 /etc/gitwitness/daemon.toml
ask_daemon true
dpkg -r gitwitness
test ! -e /usr/bin/gitwitness; test ! -e /usr/lib/python3/dist-packages/gitwitness
python3 -c "import sqlite3; print('kept', sqlite3.connect('/var/lib/gitwitness/journal.sqlite').execute('SELECT test FROM findings WHERE test NOT NULL AND status = \\"violation\\"').fetchall())"
"""


def test_the_debian_package_installs_works_upgrades_and_leaves_the_journal(world, source):
    if not (TOOLS / "debian/.ready").exists():
        unavailable("needs a debootstrap root; run tests/run")
    for revision in "12":
        run(source / "deploy/debian/build", world.root, revision)
    world.suite(SUITE)
    world.write("inside.sh", IN_DEBIAN)
    script = f"""mkdir ../upper ../work ../root; cd ..
    mount -t overlay -o lowerdir={TOOLS}/debian,upperdir=upper,workdir=work none root; mkdir root/w; mount --bind . root/w
    for d in proc sys dev; do mount --rbind /$d root/$d; done
    exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/w/home WORLD=/w chroot root sh -ex /w/inside.sh"""
    result = world.start("unshare", "--mount", "sh", "-ec", script).wait(300).refused(0, "embedded 90", "# mine")
    assert len(re.findall(r"(?m)^1 +1 .*test_guilty$", result.out)) == 2
    assert "kept [('tests/test_case.py::test_guilty',)]" in result.out


def test_the_unit_is_valid_and_hardened(scratch):
    unit = scratch / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/bin/gitwitness", need("gitwitness")))
    assert "gitwitness.service" not in run(need("systemd-analyze"), "verify", "--man=no", unit)
    assert "OK" in run("systemd-analyze", "security", "--offline=true", "--threshold=40", unit)


CAPABILITIES = re.search(r"CapabilityBoundingSet=(.*)", UNIT.read_text())[1].lower().replace("cap_", "").split()


def with_only(capabilities):
    return (
        "setpriv",
        "--no-new-privs",
        "--inh-caps=-all",
        "--bounding-set=-all" + "".join(f",+{each}" for each in capabilities),
    )


def works_with(alice, capabilities):
    """A private home, a process that predates the daemon, an unmodified suite and a client."""
    alice.root.chmod(0o700)
    early = alice.start(
        "sh", "-c", "until [ -e ../go ]; do sleep 0.02; done; git tag early; :", env={"GITWITNESS_TEST": "early"}
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(alice.root.parent / "notify"))
        prefix = ("env", f"NOTIFY_SOCKET={alice.root.parent}/notify", *with_only(capabilities))
        Daemon(alice, "--watch", f"{alice.root}/l*", prefix=prefix)
        systemd.settimeout(30)
        assert systemd.recv(100) == b"READY=1"
    (alice.root / "go").touch()
    early.wait()
    alice.pytest("def test_client(): sh('git tag x')").expect(test_client="ref refs/tags/x")
    alice.suite(SUITE)
    alice.start(*PYTEST).wait()
    found = alice.gitwitness("violations", "--format", "json").json()["violations"]
    assert blamed_in(found).keys() == {"early", "test_client", "test_guilty"}
    assert all(process["exe"].startswith("/") for process in found[0]["ancestry"][:2])


def test_the_units_capabilities_are_enough(alice):
    works_with(alice, CAPABILITIES)


@pytest.mark.parametrize("dropped", CAPABILITIES)
def test_each_of_the_units_capabilities_is_needed(alice, dropped):
    with pytest.raises(AssertionError):
        works_with(alice, [each for each in CAPABILITIES if each != dropped])


def test_the_example_config_the_recipes_and_the_scripts(plain_world):
    plain_world.gitwitness("daemon", "--check", "--config", PROJECT / "deploy/daemon.toml").refused(0, "valid")
    assert run(need("actionlint"), *PROJECT.glob("deploy/recipes/github-*.yml"), cwd="/") == ""
    files = (path for top in ("deploy", "tests", ".ci") for path in (PROJECT / top).rglob("*") if path.is_file())
    assert run(need("shellcheck"), *(path for path in files if re.match(rb"#!.*sh\n", path.read_bytes()))) == ""


def test_the_pre_push_recipe(world):
    world.suite("def test_fixture(tmp_path): sh('git init', tmp_path)", "wt")
    shutil.copy(PROJECT / "deploy/recipes/pre-push", world.common / "hooks")
    world.start("git", "push", "origin", "topic", at="wt").wait().refused(0, "gitwitness: clean")
    world.suite("def test_guilty(): sh('git tag x')", "wt")
    world.start("git", "push", "origin", "topic:other", at="wt").wait().refused(1, "test_guilty changed")
