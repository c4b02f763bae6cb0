"""Every other command and report format, at one size and at ten times that."""

from functools import partial

from bench.harness import show, spread, timed
from support.daemon import Daemon


def small_and_large(bench):
    for count in (100, 1000):
        world = bench.world()
        Daemon(world)
        show(f"{count} guilty tests", "")
        tests = f"@pytest.mark.parametrize('n', range({count}))\ndef test_a(n): sh(f'git tag t{{n}}')"
        run = world.pytest(tests, "--tb=no").report["run"]
        world.sh(f"for n in $(seq {count * 10}); do echo $n > f$n; done; git add .; git commit -qm files", at="wt")
        ask = partial(timed, world, "gitwitness")
        contenders = {
            **{
                f"violations --format {f}": partial(ask, "violations", "--run", run, "--format", f)
                for f in ("text", "json", "junit", "github", "html")
            },
            "commands": partial(ask, "commands", "--run", run),
            "baseline --check": partial(ask, "baseline", "--check", "--run", run, status=1),
            "repair": partial(ask, "repair", run),
            "verify --only, on ten files a test": partial(ask, "verify", "--only", "f*", at="wt"),
        }
        for name, seconds in bench.interleaved(contenders, 3).items():
            show(f"  ms for {name}", spread(seconds, 1000))
        ask("baseline", "--run", run)
        show("  ms for `run -- true` with that baseline", f"{1000 * ask('run', '--', 'true'):.0f}")
        show("  ms for repair --apply", f"{1000 * ask('repair', run, '--apply'):.0f}")
        world.sh("rm -r .git/worktrees/wt")
        show("  ms for recover, on ten files a test", f"{1000 * ask('recover', '../wt', '--branch', 'topic'):.0f}")
    show("ms for doctor", f"{1000 * ask('doctor'):.0f}")
    show("ms for scope", spread(bench.interleaved({"": partial(ask, "scope", "x", "--", "true")})[""], 1000))
