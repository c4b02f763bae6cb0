"""An audit hook that refuses mutating git commands before they start, and notices this process's own writes."""

import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from gitwitness.git.aim import is_aimed_at
from gitwitness.git.command_line import ALWAYS_READING, SUBCOMMANDS, is_git, parse_command
from gitwitness.git.discovery import LOCATION_VARIABLES
from gitwitness.git.files import LOCAL
from gitwitness.model.events import Effect, GitCommand, Image, Role
from gitwitness.model.findings import Change
from gitwitness.model.policy import Suspect
from gitwitness.model.redact import redact_argv
from gitwitness.model.scope import NO_SCOPE
from gitwitness.runners.witness import Witness

REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE")
_OURS = ("GIT", "HOM", "XDG", b"GIT", b"HOM", b"XDG")  # how the variables that steer git begin
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# The arguments of each audit event that hold a path, and the directory descriptor that it is relative to.
WRITING_EVENTS = {
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
    "os.chmod": ((0, 2),),
    "os.truncate": ((0, None),),
    "shutil.rmtree": ((0, None),),
}
_SHELL_SYNTAX = re.compile(r"[$`;&|<>(){}*?\[~#\\\n]")
_NEVER_TOUCH_CONFIG = ("commit", "add", "tag", "reset", "rm", "mv", "clean", "stash", "restore", "update-ref", "merge")
_STAY_PUT = SUBCOMMANDS - {"config", "init", "init-db"}  # these write in the repository that they find, or nowhere
_NOWHERE = object()


class RefusedCommand(PermissionError):
    pass


def listen(handlers: Mapping[str, Callable[..., None]]) -> None:
    # Python calls this for every audit event, and the spawn handler with cold caches: both stay short.
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in handlers:
            try:
                handlers[event](*arguments)
            except RefusedCommand:
                raise
            except Exception:
                pass  # bad arguments, which the call itself will report, or a test's mock of something that we use

    sys.addaudithook(hook)


class Guard:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._environment_may_redirect = any(name in os.environ for name in REDIRECTING_VARIABLES)
        self._fixture: object = _NOWHERE  # the last cwd, while it is known to be the top of another repository
        self.handlers: dict[str, Callable[..., None]] = {
            "subprocess.Popen": self._on_spawn,
            "os.posix_spawn": self._on_exec,
            "os.exec": self._on_exec,
            "os.system": lambda line: self._on_spawn("/bin/sh", ["/bin/sh", "-c", line], None, None),
            "os.putenv": self._on_putenv,
            **dict.fromkeys(("os.rmdir", "os.rename", "os.chdir"), self._forget_fixture),
        }
        if witness.wants_writes:
            self.handlers["open"] = self._on_open
            for event, places in WRITING_EVENTS.items():
                self.handlers[event] = self._writer(places, follows=event in ("os.chmod", "os.truncate"))

    def _on_putenv(self, name: bytes, _: object) -> None:
        if name[:4] == b"GIT_":
            self._environment_may_redirect, self._fixture = True, _NOWHERE

    def _forget_fixture(self, *_: object) -> None:
        self._fixture = _NOWHERE

    def _on_exec(self, program: Any, argv: Any, env: Mapping[Any, Any] | None) -> None:
        # subprocess may go on to call posix_spawn, for a command that has been looked at already.
        if sys._getframe(2).f_globals.get("__name__") != "subprocess":
            self._on_spawn(program, argv, None, env)

    def _on_spawn(self, program: Any, argv: Any, cwd: Any, env: Mapping[Any, Any] | None) -> None:
        self._witness.has_spawned = True
        if cwd is self._fixture and program == "git" and env is None and len(argv) > 1 and argv[1] in _STAY_PUT:
            return
        self._fixture = _NOWHERE  # any other command may take that repository away
        if program == "/bin/sh" and len(argv) == 3 and argv[1] == "-c":  # shell=True
            line = os.fsdecode(argv[2])
            if not line.startswith("git ") or _SHELL_SYNTAX.search(line):
                return
            argv = shlex.split(line)
        elif program != "git" and not is_git(os.fsdecode(program)):
            return
        if len(argv) > 1 and argv[1] not in ALWAYS_READING and not self._stays_in_own_repository(argv, cwd, env):
            self._examine([os.fsdecode(word) for word in argv], cwd, os.environ if env is None else env)

    def _stays_in_own_repository(self, argv: Sequence[Any], cwd: Any, env: Mapping[Any, Any] | None) -> bool:
        """The usual case, settled with one system call: git runs at the top of a fixture's repository."""
        if env is not None or self._environment_may_redirect:
            variables = os.environ if env is None else env
            if any(name in variables for name in REDIRECTING_VARIABLES):
                return False
        top = cwd or "."
        if argv[1] == "-C" and len(argv) > 3:
            top, argv = os.path.join(top, argv[2]), argv[2:]
        if argv[1] == "init":
            return all(word in ("-q", "--quiet") for word in argv[2:]) and not os.access(f"{top}/.git", os.F_OK)
        if str(argv[1])[:1] == "-" or (argv[1] == "config" and any(str(word)[:1] == "-" for word in argv)):
            return False
        try:
            status = os.stat(f"{top}/.git/objects")
        except OSError:
            return False
        is_own = (status.st_dev, status.st_ino) not in self._live_stores
        if is_own and env is None and top is cwd:
            self._fixture = cwd
        return is_own

    @cached_property
    def _live_stores(self) -> set[tuple[int, int]]:
        layout = self._witness.layout
        paths = [f"{git_dir}/objects" for git_dir in (layout.common_dir, *layout.grafts)]
        return {(status.st_dev, status.st_ino) for status in map(os.stat, filter(os.path.exists, paths))}

    def _examine(self, argv: list[str], cwd: Any, env: Mapping[Any, Any]) -> None:
        witness, command = self._witness, parse_command(argv)
        if command.effect is not Effect.WRITES or not witness.active:
            return
        variables = {os.fsdecode(name): os.fsdecode(env[name]) for name in env if name[:3] in _OURS}
        directory = os.path.abspath(os.fsdecode(cwd or "."))
        if not is_aimed_at(witness.layout, command, directory, variables, LOCAL) or self._may_be_allowed(command):
            return
        worktree, refused = witness.repository.worktree, not witness.policy.warn_only
        site, located = call_site(worktree), {name: variables[name] for name in LOCATION_VARIABLES if name in variables}
        # Recorded first, so that `except Exception` cannot hide it.
        witness.note_git(Image(argv[0], argv, directory, located, command), site, refused)
        if refused:
            line = shlex.join(redact_argv(argv))
            raise RefusedCommand(f"gitwitness refused `{line}` at {site}: it would change {worktree}")

    def _may_be_allowed(self, command: GitCommand) -> bool:
        """If a rule might cover what it will do, let it run and be judged by what it does."""
        witness = self._witness
        scope, policy = witness.scope_of_thread(), witness.policy
        if policy.own_branch and scope is NO_SCOPE:
            return True
        programs = {"git", *(os.path.basename(word) for word in (sys.executable, *sys.orig_argv[:2]))}
        suspect = Suspect(scope.test, scope.fixture, programs, command.subcommand)
        if command.config_key:
            kind = "global-config" if command.config_file in ("--global", "--system") else "config"
            change = Change(kind=kind, path=None, name=command.config_key)
            rules = policy.rules_for(suspect, scope.allow)
            return kind not in policy.never_allow and any(r._replace(path=None).covers(change, suspect) for r in rules)
        for rule in policy.rules_for(suspect, scope.allow):
            if rule.kind == "command":
                if rule.covers(Change(kind="command", path=None, name=command.subcommand), suspect):
                    return True
            elif rule.kind not in ("config", "global-config", "hook") or command.subcommand not in _NEVER_TOUCH_CONFIG:
                return True
        return False

    def _writer(self, places: Sequence[tuple[int, int | None]], follows: bool) -> Callable[..., None]:
        def handler(*arguments: Any) -> None:
            self._forget_fixture()
            for path, directory in places:
                self._on_write(arguments[path], None if directory is None else arguments[directory], follows)

        return handler

    def _on_open(self, path: Any, _: object, flags: int) -> None:
        if flags & WRITE_FLAGS:
            self._on_write(path, None)

    def _on_write(self, path: Any, directory: int | None, follows: bool = True) -> None:
        if isinstance(path, int) or not self._witness.active:
            return
        path = os.fsdecode(path)
        if directory not in (None, -1) and not os.path.isabs(path):
            path = os.path.join(os.readlink(f"/proc/self/fd/{directory}"), path)
        parent, name = os.path.split(path)
        path = os.path.realpath(path) if follows else os.path.join(os.path.realpath(parent), name)
        layout = self._witness.layout
        slot = layout.slot(path)
        if slot and slot.role is Role.LOCK:  # a library's first step, and under --block its only one
            path = path.removesuffix(".lock")
            slot = layout.slot(path)
        if slot and slot.role is Role.GUARDED:
            self._witness.note_write(path, slot, call_site(self._witness.repository.worktree))


def call_site(worktree: str) -> str | None:
    """The innermost frame that is the project's own, or else the innermost outside the standard library."""
    library = sysconfig.get_path("stdlib")
    own_package = os.path.dirname(os.path.dirname(__file__))
    fallback = None
    frame = sys._getframe(1)
    while frame.f_back:
        file = frame.f_code.co_filename
        is_installed = "/site-packages/" in file or "/dist-packages/" in file
        if not file.startswith(("<", own_package)) and (is_installed or not file.startswith(library)):
            site = f"{file.removeprefix(worktree + '/')}:{frame.f_lineno}"
            if not is_installed:
                return site
            fallback = fallback or site
        frame = frame.f_back
    return fallback
