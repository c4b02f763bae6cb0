"""What a git command line does to the repository that it is aimed at."""

import os
from collections.abc import Callable, Sequence

from gitwitness.git.config import canonical_key
from gitwitness.model.events import Effect, GitCommand, Harm

ALWAYS_READING = frozenset(
    "annotate archive blame cat-file check-attr check-ignore check-mailmap check-ref-format cherry clone "
    "commit-tree count-objects credential describe diff diff-files diff-index diff-tree fast-export "
    "for-each-ref format-patch fsmonitor--daemon grep hash-object help index-pack interpret-trailers log "
    "ls-files ls-remote ls-tree merge-base merge-tree mktag mktree name-rev pack-objects patch-id range-diff "
    "rev-list rev-parse shortlog show show-branch show-ref status stripspace unpack-objects upload-archive "
    "upload-pack var verify-commit verify-pack verify-tag version whatchanged write-tree".split()
)
_WRITING = frozenset(
    "checkout cherry-pick fast-import filter-branch init init-db merge pack-refs repack reset restore revert "
    "switch update-ref update-server-info".split()
)
_INDEX_ONLY = frozenset(("add", "stage", "read-tree", "update-index"))
_HARM = {"clean": Harm.ANY_FILES, "push": Harm.BEYOND, "worktree": Harm.BEYOND, "submodule": Harm.BEYOND}
_HARM |= dict.fromkeys(("apply", "restore", "checkout-index"), Harm.TRACKED_FILES)
_GLOBAL_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --super-prefix --attr-source".split()
_GLOBAL_FINAL = ("--version", "-v", "--help", "-h", "--exec-path", "--html-path", "--man-path", "--info-path")
_LISTING = "-l --list --contains --no-contains --merged --no-merged --points-at"

# The options that take their value from the next argument.
_VALUED = {
    "add": "--chmod --pathspec-from-file",
    "apply": "-p -C --exclude --include --directory --whitespace --build-fake-ancestor",
    "branch": "-u --set-upstream-to --sort --format --points-at",
    "checkout-index": "--prefix --stage",
    "clean": "-e --exclude",
    "commit": "-m -F -c -C -t --message --file --author --date --template --fixup --squash --cleanup --trailer",
    "config": "-f -t --file --blob --type --default --comment --value --url",
    "fetch": "-j -o --depth --upload-pack --refmap --filter",
    "init": "-b --initial-branch --template --separate-git-dir --object-format --ref-format",
    "notes": "-m -F -c -C --ref --message --file",
    "push": "-o --push-option --repo --receive-pack --exec",
    "replace": "--format",
    "stash": "-m --message",
    "symbolic-ref": "-m",
    "tag": "-m -F -u --message --file --local-user --sort --format --cleanup --points-at --trailer",
    "worktree": "-b -B --reason --expire",
}


class Options:
    """A subcommand's arguments, split as git's option parser would split them."""

    def __init__(self, subcommand: str, arguments: Sequence[str]) -> None:
        valued = _VALUED.get(subcommand, "").split()
        self.values: dict[str, str] = {}
        self.operands: list[str] = []
        remaining = iter(arguments)
        for argument in remaining:
            if argument == "--":
                self.operands += remaining
            elif argument.startswith("--"):
                name, equals, value = argument.partition("=")
                self.values[name] = next(remaining, "") if name in valued and not equals else value
            elif argument.startswith("-") and argument != "-":
                for position, letter in enumerate(argument[1:], 2):
                    if f"-{letter}" in valued:
                        self.values[f"-{letter}"] = argument[position:] or next(remaining, "")
                        break
                    self.values[f"-{letter}"] = ""
            else:
                self.operands.append(argument)
                if subcommand == "config" and "." in argument:  # what follows a key is its value
                    self.operands += remaining
        self.verb = self.operands[0] if self.operands else ""

    def has(self, names: str) -> bool:
        """Whether any of these options was given. git accepts a long option's prefix."""
        wanted = names.split()
        return any(
            given in wanted or (len(given) > 4 and any(name.startswith(given) for name in wanted))
            for given in self.values
        )

    def verb_in(self, verbs: str) -> bool:
        return self.verb in verbs.split()


def _config_writes(options: Options) -> bool:
    if options.verb_in("get list") or options.has("-l --list --get --get-all --get-regexp --get-urlmatch --get-color"):
        return False
    editing = "-e --edit --unset --unset-all --add --replace-all --rename-section --remove-section"
    return options.has(editing) or options.verb == "edit" or len(options.operands) > 1


def _branch_writes(options: Options) -> bool:
    if options.has("-d -D -m -M -c -C -u --delete --move --copy --set-upstream-to --unset-upstream --edit-description"):
        return True
    return bool(options.operands) and not options.has(f"{_LISTING} --show-current -a -r --all --remotes")


def _unless_dry(options: Options) -> bool:
    return not options.has("-n --dry-run")


def _update_index_writes(options: Options) -> bool:
    refreshing = {"-q", "--refresh", "--really-refresh", "--ignore-submodules", "--ignore-missing", "--unmerged"}
    return bool(options.operands) or not options.values.keys() <= refreshing | {"--show-index-version"}


# Whether a command writes, where that depends on its arguments. None if it depends on the repository too.
_WRITES_IF: dict[str, Callable[[Options], bool | None]] = {
    **dict.fromkeys(("add", "stage", "rm", "mv", "clean", "prune", "push", "read-tree"), _unless_dry),
    **dict.fromkeys(("fetch", "pull"), lambda o: not o.has("--dry-run")),
    **dict.fromkeys(("am", "rebase"), lambda o: not o.has("--show-current-patch")),
    **dict.fromkeys(("gc", "maintenance"), lambda o: None if o.has("--auto") else True),
    "apply": lambda o: o.has("--apply") or not o.has("--check --stat --numstat --summary"),
    "bisect": lambda o: bool(o.verb) and not o.verb_in("log visualize view terms help"),
    "branch": _branch_writes,
    "bundle": lambda o: False,
    "checkout-index": lambda o: not o.has("--prefix --temp"),
    "commit": lambda o: not o.has("--dry-run --short --porcelain --long"),
    "config": _config_writes,
    "fsck": lambda o: None if o.has("--lost-found") else False,
    "notes": lambda o: bool(o.verb) and not o.verb_in("list show get-ref") and (o.verb != "prune" or _unless_dry(o)),
    "reflog": lambda o: o.verb_in("expire delete drop write") and _unless_dry(o),
    "refs": lambda o: o.verb_in("migrate optimize") and _unless_dry(o),
    "remote": lambda o: bool(o.verb) and not o.verb_in("show get-url") and (o.verb != "prune" or _unless_dry(o)),
    "replace": lambda o: bool(o.operands) and not o.has("-l --list"),
    "rerere": lambda o: False if o.verb_in("status diff remaining") else None,
    "sparse-checkout": lambda o: bool(o.verb) and not o.verb_in("list check-rules"),
    "stash": lambda o: not o.verb_in("list show create"),
    "submodule": lambda o: bool(o.verb) and not o.verb_in("status summary foreach"),
    "symbolic-ref": lambda o: o.has("-d --delete") or len(o.operands) > 1,
    "tag": lambda o: bool(o.operands) and (o.has("-d --delete") or not o.has(f"{_LISTING} -n -v --verify")),
    "update-index": _update_index_writes,
    "worktree": lambda o: bool(o.verb) and o.verb != "list" and (o.verb != "prune" or _unless_dry(o)),
}

SUBCOMMANDS = ALWAYS_READING | _WRITING | _WRITES_IF.keys()


def is_git(program: str) -> bool:
    name = program.rpartition("/")[2]
    return name == "git" or name.startswith("git-")


def parse_command(argv: Sequence[str]) -> GitCommand:
    program = argv[0].rpartition("/")[2] if argv else ""
    remaining = iter([program[4:], *argv[1:]] if program.startswith("git-") else argv[1:])
    subcommand, directory, locations = "", "", {}
    for argument in remaining:
        if not argument.startswith("-"):
            subcommand = argument
            break
        if argument in _GLOBAL_FINAL:
            break
        name, equals, value = argument.partition("=")
        if name in _GLOBAL_VALUED and not equals:
            value = next(remaining, "")
        if name == "-C":
            directory = os.path.join(directory, value) if value else directory
        else:
            locations[name] = value
    arguments = list(remaining)
    git_dir, work_tree = locations.get("--git-dir"), locations.get("--work-tree")
    if not subcommand or subcommand in ALWAYS_READING or arguments[:1] in (["-h"], ["--help"]):
        return GitCommand(subcommand, arguments, Effect.READS, None, directory, git_dir, work_tree)

    options = Options(subcommand, arguments)
    writes = True if subcommand in _WRITING else _WRITES_IF.get(subcommand, lambda _: None)(options)
    effect = Effect.UNKNOWN if writes is None else Effect.WRITES if writes else Effect.READS
    harm = _HARM.get(subcommand) if writes else None
    if subcommand in ("worktree", "submodule") and not options.verb_in("remove move deinit"):
        harm = None
    if subcommand == "apply" and options.has("--cached"):
        harm = None
    index_only = subcommand in _INDEX_ONLY or (subcommand in ("rm", "apply") and options.has("--cached"))
    key, file = _config_target(options) if subcommand == "config" else (None, None)
    return GitCommand(subcommand, arguments, effect, harm, directory, git_dir, work_tree, key, file, index_only)


def _config_target(options: Options) -> tuple[str | None, str | None]:
    key = next((canonical_key(operand) for operand in options.operands[:2] if "." in operand), None)
    if options.has("--rename-section --remove-section") or options.verb.endswith("-section"):
        key = None
    scope = next((scope for scope in ("--global", "--system") if options.has(scope)), None)
    return key, options.values.get("-f") or options.values.get("--file") or scope
