"""One finding while its command is still adding to it."""

from collections import Counter
from collections.abc import Hashable

from gitwitness.judge.actors import Actor
from gitwitness.model.events import Slot
from gitwitness.model.findings import KINDS, OUTSIDER, Change, Finding, weigh

MAX_CHANGES_OF_A_KIND = 200
OWN_BRANCH = "--allow own-branch"
_STAGING = ("add", "stage", "rm", "mv", "commit")
_COMMIT_STATE = (
    *("index", "logs/HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
    *("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_RR"),
)


def stays_on_own_branch(actor: Actor, change: Change, git_dir: str, branch: str | None) -> bool:
    """Whether this is staging or committing, outside any test, in the run's worktree and on its branch."""
    scope = actor.blame.scope
    if not actor.git or actor.git.subcommand not in _STAGING or scope.source or branch is None:
        return False
    if change["kind"] in ("ref", "reflog") and change["name"] in (branch, None):
        return True
    return change["path"] in [git_dir + name for name in _COMMIT_STATE]


class Case:
    def __init__(self, actor: Actor, finding: Finding) -> None:
        self.actor = actor
        self.finding = finding
        self.idle_since = 0
        self._changes: dict[Hashable, Change] = {}
        self._reasons: dict[Hashable, str | None] = {}
        self._fillers: set[Hashable] = set()
        self._counts: Counter[str] = Counter()

    def add(self, slot: Slot, change: Change, reason: str | None, filler: bool = False) -> None:
        """`reason` is why the change is allowed, if it is."""
        kind, name = change["kind"], change["name"]
        # A ref is the same ref whether it is loose or packed.
        key: Hashable = (kind, slot.git_dir if kind == "ref" and name else change["path"], name)
        if known := self._changes.get(key):
            known.pop("after", None)
            if "after" in change:
                known["after"] = change["after"]
        elif self._counts[kind] < MAX_CHANGES_OF_A_KIND:
            self._counts[kind] += 1
            self._changes[key] = change
            if filler:
                self._fillers.add(key)
        else:
            self.finding["omitted_changes"] += 1
            key = None
        if not filler:
            self._fillers.discard(key)
        self._reasons[key] = self._reasons.get(key, reason) and reason

    def conclude(self) -> Finding:
        """Bring the finding up to date."""
        explained = {change["kind"] for key, change in self._changes.items() if key not in self._fillers}
        needless = {key for key in self._fillers if self._changes[key]["kind"] in explained}
        changes = [change.copy() for key, change in self._changes.items() if key not in needless]
        reasons = [reason for key, reason in self._reasons.items() if key not in needless]
        finding = self.finding
        finding["changes"] = sorted(changes, key=lambda change: KINDS.index(change["kind"]))
        if self.actor.run:
            weigh(finding, reasons)
        else:
            finding["status"] = OUTSIDER
        return finding
