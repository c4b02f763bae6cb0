"""Random suites whose right answer is known, run beside outsiders."""

import contextlib
import random
import threading
import time

from support.tools import stopped
from support.world import blamed_in

# {n} is unique. Each writes whatever the others are doing, or leaves a trace of having failed to.
GUILTY = [
    ("git tag t{n}", "ref"),
    ("git branch shared/b{n}", "ref"),
    ("git update-ref refs/made/{n}/deep HEAD", "ref"),
    ("git config gen.k{n} v", "config"),
    ("git config --global gen.k{n} v", "global-config"),
    ("git notes --ref n{n} add -m x", "ref"),
    ("echo x > $WORLD/live/.git/hooks/h{n}", "hook"),
    ("echo x >> $WORLD/live/.git/info/exclude", "other"),
    ("git clean -f nothing{n}", "command"),
    ("git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:app.txt),f{n}", "index"),
]
GUILTY_IN_PROCESS = [
    ("import pygit2; r = pygit2.Repository('.'); r.references.create('refs/tags/p{n}', r.head.target)", "ref"),
    ("from dulwich.repo import Repo; r = Repo('.'); r.refs[b'refs/tags/d{n}'] = r.head(); r.close()", "ref"),
    ("(COMMON / 'f{n}').write_text('x')", "other"),
]
INNOCENT = [
    "git status",
    "touch app.txt; git describe --always --dirty || :",
    "git rev-parse HEAD; git config user.name",
    "echo {n} | git hash-object -w --stdin",
    "git init -q $TMPDIR/r{n}; git -C $TMPDIR/r{n} commit -q --allow-empty -m x; rm -rf $TMPDIR/r{n}",
    "git init -q tmp/r{n}; git -C tmp/r{n} clean -fd; rm -rf tmp/r{n}",
    "git tag -l t{n}; git stash list",
    ": >> $WORLD/live/.git/config",
    "touch $WORLD/live/.git/l{n}.lock; rm $WORLD/live/.git/l{n}.lock",
    "touch $WORLD/live/.git/config $WORLD/live/.git/index",
]
INNOCENT_IN_PROCESS = [
    "pass",
    "pass",
    "(COMMON / 'HEAD').read_text()",
    "import pygit2; pygit2.Repository('.').head.target",
]
SHAPES = [
    "sh({script!r})",
    "sh('sh -ec \"$S\"; :', env={{**os.environ, 'S': {script!r}}})",
    "sh({script!r}, env={{key: os.environ[key] for key in ('PATH', 'HOME', 'WORLD', 'TMPDIR')}}, start_new_session=True)",
    "sh('(sh -ec \"$S\" &) | cat', env={{**os.environ, 'S': {script!r}}})",
    "thread = threading.Thread(target=sh, args=[{script!r}]); thread.start(); thread.join()",
    "POOL.submit(sh, {script!r}).result()",
    "LATE.append(subprocess.Popen(['sh', '-ec', 'sleep 0.05; ' + {script!r}], stdout=subprocess.DEVNULL))",
]
HEADER = """
import atexit
from concurrent.futures import ThreadPoolExecutor
POOL, LATE = ThreadPoolExecutor(1), []
atexit.register(lambda: [child.wait() for child in LATE])
"""
OUTSIDER = """
i=0
while [ ! -e ../stop ]; do
  i=$((i + 1))
  git commit -q --allow-empty -m $i; git branch shared/o$i; git branch own$i/x; git config outsider.k $i
  git branch -q -D own$i/x; git status; git -C ../live status; git tag -f o; git config --global outsider.k $i
done > /dev/null 2>&1
true
"""


def generate(seed, count):
    """The suite's source, and the kind of change that each guilty test must be blamed for."""
    rng, lines, guilty = random.Random(seed), [HEADER], {}
    for n in range(count):
        is_guilty, in_process = rng.random() < 0.25, rng.random() < 0.3
        if is_guilty:
            action, guilty[f"test_{n}"] = rng.choice(GUILTY_IN_PROCESS if in_process else GUILTY)
        else:
            action = rng.choice(INNOCENT_IN_PROCESS if in_process else INNOCENT)
        action = action.format(n=n)
        # Another writer may hold the lock, so try until it works.
        script = f"until {action}; do sleep 0.01; done" if is_guilty else action
        lines.append(f"def test_{n}(): {action if in_process else rng.choice(SHAPES).format(script=script)}")
    return "\n".join(lines), guilty


def stutter(agent, job, rng):
    """Stop and start the agent at random, so that events fall into other batches than they usually do."""
    while job.process.poll() is None:
        with contextlib.suppress(ProcessLookupError), stopped(agent):
            time.sleep(rng.uniform(0, 0.08))
        time.sleep(rng.uniform(0.005, 0.05))


def play(world, seed, count, stuttering=None):
    """Returns the tests that were missed, those wrongly blamed, the gaps, and the number of guilty tests."""
    source, guilty = generate(seed, count)
    world.sh("git config gc.auto 0; git config maintenance.auto false")
    outsider = world.start("sh", "-c", OUTSIDER, at="sibling")
    job = world.start_pytest(source, "-n", str(seed % 3), "--tb=line")
    if stuttering:
        threading.Thread(target=stutter, args=(stuttering, job, random.Random(seed)), daemon=True).start()
    result = job.wait(60 + count)
    (world.root / "stop").touch()
    outsider.wait()
    assert result.report["tests_seen"] == count, result.text
    blamed = blamed_in(result.violations)
    missed = [test for test, kind in guilty.items() if kind not in blamed.get(test, ())]
    wrong = [finding for finding in result.violations if (finding["test"] or "").rpartition("::")[2] not in guilty]
    return missed, wrong, result.report["gaps"], len(guilty)
