"""Scratch worlds, interleaved rounds, and figures with their spread."""

import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from support.world import World

LARGE = """
head=$(git rev-parse HEAD); blob=$(git rev-parse HEAD:app.txt)
for n in $(seq 48); do git worktree add -q ../many/$n; done
git pack-refs --all; { sed 1d .git/packed-refs; seq -f "$head refs/tags/t%06g" 100000; } > ../packed
mv ../packed .git/packed-refs; git pack-refs --all
seq 100000 | awk -v b=$blob '{printf "100644 %s\\td%03d/file-%06d.txt\\n", b, $1 % 1000, $1}' |
  git update-index --index-info
for n in $(seq 48); do cp .git/index .git/worktrees/$n/index; done
"""


class Bench:
    def __init__(self, rounds, peers, only, on_disk):
        self.on_disk, self._random = on_disk, random.Random(0)
        self.rounds, self.peers, self.only, self._worlds = rounds, peers, only, []

    def __enter__(self):
        self.scratch = Path(tempfile.mkdtemp(prefix="gw-bench-"))
        self.scratch.chmod(0o755)
        return self

    def __exit__(self, *_):
        for world in self._worlds:
            world.close()
        shutil.rmtree(self.scratch)

    def world(self, large=False, **options):
        """A large one has 100,000 refs, 100,000 index entries and 50 worktrees."""
        self._worlds.append(world := World(self.scratch / f"w{len(self._worlds)}", **options))
        if large:
            world.sh(LARGE)
        return world

    def interleaved(self, contenders, rounds=None):
        """Each contender's figures. A first round warms up, and every round has another order."""
        figures, rng = {name: [] for name in contenders}, self._random
        for _ in range((rounds or self.rounds) + 1):
            for name in rng.sample(list(contenders), len(contenders)):
                figures[name].append(contenders[name]())
        return {name: values[1:] for name, values in figures.items()}


def timed(world, *argv, at="live", env=None, status=0):
    """Seconds for a whole process."""
    environment = {name: str(value) for name, value in (world.env | (env or {})).items()}
    argv = [shutil.which(str(argv[0]), path=environment["PATH"]), *map(str, argv[1:])]
    started = time.perf_counter()
    done = subprocess.run(argv, cwd=world.root / at, env=environment, capture_output=True)
    seconds = time.perf_counter() - started
    assert done.returncode == status, (argv, done.stdout[-2000:], done.stderr[-2000:])
    return seconds


def cpu_seconds(pid):
    """From the scheduler's own count: /proc/PID/stat has only clock ticks."""
    return time.clock_gettime(~pid << 3 | 2)


def spread(values, scale=1, digits=0):
    """The median, and the quartiles around it."""
    low, middle, high = (value * scale for value in statistics.quantiles(values, method="inclusive"))
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def interval(values, scale=1, digits=0):
    """The median, and its 95% confidence interval."""
    ordered, reach = sorted(value * scale for value in values), round(0.98 * len(values) ** 0.5)
    low, high = ordered[max(0, len(values) // 2 - reach)], ordered[min(len(values) - 1, len(values) // 2 + reach)]
    return f"{statistics.median(ordered):.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def show(name, figure):
    print(f"  {name:62} {figure}", flush=True)
