"""The benchmarks. As root, from tests/:  python -m bench [--rounds N] [NAME ...]"""

import argparse
import os
import platform
import signal
import subprocess

from bench import adapters, commands, daemon, overhead, queries, runs
from bench.harness import Bench

SECTIONS = {
    "overhead": overhead.against_peers,
    "per-test": runs.per_test,
    "start": runs.start_and_end,
    "plugin-off": runs.plugin_off,
    "adapters": adapters.each_runner,
    "daemon": daemon.cpu_and_discovery,
    "throughput": daemon.throughput,
    "memory": daemon.memory,
    "queries": queries.local,
    "commands": commands.small_and_large,
    "fleet": queries.fleet,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(SECTIONS)}")
parser.add_argument("--rounds", type=int, default=11)
parser.add_argument("--no-peers", action="store_true", help="time gitwitness alone")
parser.add_argument("--only", default="", metavar="TEXT", help="only the overhead workloads, or the runners, so named")
parser.add_argument("--disk", action="store_true", help="run the overhead workloads on the disk, not in memory")
options = parser.parse_args()
if os.geteuid() != 0 or not set(options.names) <= SECTIONS.keys():
    parser.error(f"run it as root, with any of: {', '.join(SECTIONS)}")
signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the audit settings are put back then too
git = subprocess.check_output(["git", "--version"], text=True).strip()
print(f"Linux {platform.release()}, {os.cpu_count()} cores, Python {platform.python_version()}, {git}")
for name in options.names or SECTIONS:
    print(f"\n{name}", flush=True)
    with Bench(options.rounds, peers=not options.no_peers, only=options.only, on_disk=options.disk) as bench:
        SECTIONS[name](bench)
