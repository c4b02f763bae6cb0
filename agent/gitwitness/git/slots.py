"""What each path in a git dir means."""

import re

from gitwitness.model.events import Role, Slot

_STATE = re.compile(
    r"[A-Z_]+(HEAD|MSG)|MERGE_[A-Z]+|AUTO_MERGE|BISECT_[A-Z_]+|(rebase-merge|rebase-apply|sequencer|rr-cache)(/.*)?",
    re.DOTALL,
)
_SCRATCH = re.compile(
    r"packed-refs\.new|index\.stash\.\d+|sharedindex_.*|fsmonitor--daemon(\.ipc(\.lock)?|/.*)?|rr-cache"
    r"|lfs/(?!objects(/|$)).*|reftable/.*(\.temp\..*|tmp_table\..*)"
    r"|objects/(tmp[_a-z].*|incoming-.*|(..|pack|info)/(\.?tmp[^/]*|pack_git2_.*))",
    re.DOTALL,
)
_STORE = re.compile(r"objects/([0-9a-f]{2}|pack)(/.*)?|objects/info|lfs(/.*)?|sharedindex\..*", re.DOTALL)
_KINDS = {"refs": "ref", "packed-refs": "ref", "reftable": "ref", "logs": "reflog", "objects": "object"}
_KINDS |= {"config": "config", "config.worktree": "config", "hooks": "hook", "worktrees": "worktree"}
_WORKTREE_FILES = ("gitdir", "commondir", "locked")


def split_git_dir(path: str, modules: set[str]) -> tuple[str, str]:
    """The innermost git dir that holds `path`, and the rest. `modules` has submodules' git dirs: names hold slashes."""
    git_dir, rest = "", path
    while True:
        inner = None
        if rest.startswith("worktrees/"):
            inner = "/".join(rest.split("/", 2)[:2]) + "/"
        elif rest.startswith("modules/"):
            ends = (match.end() for match in re.finditer("/", rest + "/"))
            inner = next((f"{rest}/"[:end] for end in ends if git_dir + f"{rest}/"[:end] in modules), None)
        if inner is None:
            return git_dir, rest
        git_dir, rest = git_dir + inner, rest[len(inner) :]


def classify(path: str, modules: set[str]) -> Slot:
    """`path` is relative to the common dir, which is itself "."."""
    git_dir, rest = split_git_dir(path, modules)
    top, _, below = rest.partition("/")
    kind, role, name = _KINDS.get(top, "other"), Role.GUARDED, None
    if top == "hooks":
        name = below or None
    elif _SCRATCH.fullmatch(rest):
        role = Role.SCRATCH
    elif rest.endswith(".lock"):
        kind, role = "lock", Role.LOCK
    elif top == "refs":
        name = rest if below else None
    elif top == "logs":
        name = below or None
    elif rest == "HEAD":
        kind, name = "head", "HEAD"
    elif rest == "index":
        kind, role = "index", Role.INDEX
    elif _STORE.fullmatch(rest):
        kind, role = "index" if top.startswith("sharedindex") else "object", Role.STORE
    elif top == "reftable" and below.endswith((".ref", ".log")):
        role = Role.STORE
    elif _STATE.fullmatch(rest):
        kind = "state"
    elif git_dir.split("/")[-3:-2] == ["worktrees"] and (not rest or rest in _WORKTREE_FILES):
        kind, name = "worktree", git_dir.split("/")[-2]
    return Slot(kind, role, path, name, git_dir)
