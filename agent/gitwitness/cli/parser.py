"""The command line. It imports nothing heavy: the man page and the completions are made from it too."""

import argparse

from gitwitness import __version__
from gitwitness.model.findings import KINDS
from gitwitness.model.query import DEFAULT_LIMIT, MAX_LIMIT

FORMATS = ("text", "json", "junit", "github", "html")
Parser = argparse.ArgumentParser


def _limit(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_LIMIT:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {MAX_LIMIT}")
    return int(text)


def _flag(parser: "argparse._ActionsContainer", name: str, meaning: str) -> None:
    parser.add_argument(name, action="store_true", help=meaning)


def _repeatable(parser: Parser, name: str, metavar: str, meaning: str) -> None:
    parser.add_argument(name, action="append", default=[], metavar=metavar, help=f"{meaning}; may be repeated")


def _format(parser: Parser, choices: tuple[str, ...] = FORMATS[:2]) -> None:
    parser.add_argument("--format", choices=choices, default="text", help="how to print it (default: text)")


def _filters(parser: Parser, by_test: bool = True) -> None:
    if by_test:
        parser.add_argument("--test", metavar="ID", help="a test's id, with all its parameters; * and ? are wildcards")
    parser.add_argument("--run", metavar="ID", help="a run's id, or `last`")
    parser.add_argument("--repo", metavar="DIR", help="a checkout, or a project's name")
    parser.add_argument("--host", metavar="NAME", help="only this host's")
    parser.add_argument("--since", metavar="TIME", help="such as 2h, 3d, yesterday or 2027-01-02")
    parser.add_argument("--until", metavar="TIME", help="as for --since")
    parser.add_argument("--limit", metavar="N", type=_limit, default=DEFAULT_LIMIT, help="keep the newest N")
    parser.add_argument("--store", metavar="URL", help="ask a PostgreSQL store, not this host")


def _run(parser: Parser) -> None:
    parser.add_argument("--repo", metavar="DIR", help="the repository to watch (default: the one git would use)")
    parser.add_argument("--report", metavar="FILE", help="write the JSON report there")
    parser.add_argument("--junit", metavar="FILE", help="write a JUnit XML report there")
    parser.add_argument("--html", metavar="FILE", help="write a self-contained HTML report there")
    _flag(parser, "--github", "print GitHub annotations, and add to the job summary")
    _flag(parser, "--portable", "use snapshots, not the kernel: it needs no root, and sees less")
    _flag(parser, "--block", "make the git dir read-only for the command")
    _flag(parser, "--provoke", "give the command a git hook's environment, aimed at a decoy repository")
    _flag(parser, "--warn-only", "report, but refuse and fail nothing")
    parser.add_argument("--gaps", choices=("fail", "warn"), help="what to do if not everything could be seen")
    _flag(parser, "--require-tests", "fail if no test was seen")
    _repeatable(parser, "--allow", "WHAT", "own-branch, a kind such as index, or KIND:NAME")
    isolation = parser.add_mutually_exclusive_group()
    _flag(isolation, "--isolate", "run in a fresh worktree on its own branch, or not at all")
    _flag(isolation, "--no-isolation", "run here, even if the policy says to isolate")
    parser.add_argument("--base", metavar="REV", help="what an isolated worktree starts from (default: HEAD)")
    parser.add_argument("--exclusive", metavar="NAME", help="refuse to start while another run holds this name")
    _flag(parser, "--one-test-per-process", "for go test and cargo test: run each test alone, so that it can be named")
    _flag(parser, "--no-adapters", "leave PYTHONPATH and NODE_OPTIONS alone; fewer runners' tests are then named")
    parser.add_argument("--forward", metavar="URL", help="send this user's journal to a PostgreSQL store afterwards")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD", help="the test command")


def _daemon(parser: Parser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file; SIGHUP reads it again")
    _repeatable(parser, "--watch", "GLOB", "watch the checkouts that match, now or later")
    parser.add_argument("--listen", metavar="HOST:PORT", help="serve metrics there, or `off` (default: 127.0.0.1:9757)")
    parser.add_argument("--forward", metavar="URL", help="send runs and findings to a PostgreSQL store")
    _flag(parser, "--check", "check the config, and exit")


def _violations(parser: Parser) -> None:
    _filters(parser)
    parser.add_argument("--kind", choices=KINDS, metavar="KIND", help=f"one of: {', '.join(KINDS)}")
    _flag(parser, "--summary", "count them by test")
    _format(parser, FORMATS)


def _listing(parser: Parser) -> None:
    _filters(parser)
    _format(parser)


def _who(parser: Parser) -> None:
    parser.add_argument("name", help="a ref, a config key, a hook, or a path")
    _filters(parser, by_test=False)
    _format(parser)


def _scope(parser: Parser) -> None:
    parser.add_argument("name", help="the test's name")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD", help="the test's command")


def _verify(parser: Parser) -> None:
    parser.add_argument("--base", metavar="SHA", help="HEAD must be this commit")
    _repeatable(parser, "--branch", "GLOB", "the branch must match one")
    _repeatable(parser, "--protected", "GLOB", "it must match none (default: main, master, develop, trunk, release/*)")
    parser.add_argument("--worktree", metavar="DIR", help="the cwd must be in this worktree")
    _flag(parser, "--claims-only", "skip the worktree and the branch, as when checking a sibling from main")
    _repeatable(parser, "--verdict", "FILE", "this file must parse and say PASS")
    _repeatable(parser, "--commit", "REV", "this commit must exist")
    _repeatable(parser, "--only", "GLOB", "each --commit, or HEAD, may touch only such paths")
    _repeatable(parser, "--alive", "WORKER", "a pid file, PID@UNIXTIME or PID that must be running")
    _repeatable(parser, "--clean-run", "ID", "the journal must show this run as clean")
    _format(parser)


def _baseline(parser: Parser) -> None:
    parser.add_argument("--repo", metavar="DIR", help="the checkout (default: this one)")
    parser.add_argument("--run", metavar="ID", help="the run to record (default: this checkout's last)")
    _flag(parser, "--check", "write nothing; exit 1 if entries are stale or missing")
    _flag(parser, "--prune", "also drop entries whose test did not run")


def _repair(parser: Parser) -> None:
    parser.add_argument("run", help="a run's id, or `last`")
    _flag(parser, "--apply", "make the changes, rather than only print them")


def _recover(parser: Parser) -> None:
    parser.add_argument("worktree", help="the top of the worktree")
    parser.add_argument("--branch", metavar="NAME", help="the branch that it was on (default: from the journal)")


def _doctor(parser: Parser) -> None:
    parser.add_argument("--repo", metavar="DIR", help="the checkout (default: this one)")


def _store(parser: Parser) -> None:
    parser.add_argument("url", help="postgresql://…, as the role that will own the tables")
    _repeatable(parser, "--writer", "ROLE", "let this role insert, as a host must")
    _repeatable(parser, "--reader", "ROLE", "let this role query")


# Each command's module in this package, what it does, and its options. The function there has its name.
COMMANDS = {
    "run": ("run", "run a test command, and name each test that changes the repository", _run),
    "daemon": ("operate", "watch this host's checkouts, as root", _daemon),
    "violations": ("queries", "show what tests did", _violations),
    "who": ("queries", "show who changed a ref, a config key or a path, test or not", _who),
    "runs": ("queries", "list runs", _listing),
    "commands": ("queries", "list the git commands of a test or a run", _listing),
    "scope": ("scope", "label any command as a test", _scope),
    "baseline": ("baseline", "record today's offenders, so that only new ones fail", _baseline),
    "repair": ("guards", "undo what a run's tests changed", _repair),
    "verify": ("guards", "check a worker's position and claims; exit 42 if any fails", _verify),
    "recover": ("guards", "give a worktree that lost its metadata a new one", _recover),
    "doctor": ("doctor", "try each mechanism, and say what works", _doctor),
    "store": ("operate", "create or upgrade a PostgreSQL store's tables, and grant rights", _store),
}


def build_parser(only: str | None = None) -> Parser:
    """`only` leaves out the other commands' options, which is quicker."""
    parser = Parser(prog="gitwitness", description="Names the test that changed the git repository it ran in.")
    parser.add_argument("--version", action="version", version=f"gitwitness {__version__}")
    commands = parser.add_subparsers(dest="action", metavar="COMMAND", required=True)
    for name, (_, meaning, add_options) in COMMANDS.items():
        if only not in COMMANDS or only == name:
            add_options(commands.add_parser(name, help=meaning, description=meaning, allow_abbrev=False))
    return parser
