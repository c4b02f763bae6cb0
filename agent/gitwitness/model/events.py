"""What the judge is told: programs, scopes, and writes with their effect."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

from gitwitness.model.findings import Change


class Effect(Enum):
    READS = auto()  # at most refreshes the index, takes a lock or adds objects
    WRITES = auto()
    UNKNOWN = auto()


class Harm(Enum):
    """Damage that a git command does with no write in the git dir."""

    ANY_FILES = auto()
    TRACKED_FILES = auto()
    BEYOND = auto()  # a remote, or another worktree


class GitCommand(NamedTuple):
    subcommand: str
    arguments: Sequence[str]
    effect: Effect
    harm: Harm | None = None
    directory: str = ""  # every -C, joined
    git_dir: str | None = None
    work_tree: str | None = None
    config_key: str | None = None
    config_file: str | None = None  # a path, "--global" or "--system"
    index_only: bool = False


class Image(NamedTuple):
    """A program as it was when it started."""

    exe: str | None
    argv: Sequence[str]
    cwd: str | None
    variables: Mapping[str, str]
    git: GitCommand | None = None


class Role(Enum):
    GUARDED = auto()  # any write counts
    INDEX = auto()  # a refresh is harmless
    LOCK = auto()  # harmless if its taker drops it
    STORE = auto()  # adding is harmless; deleting or overwriting is not
    SCRATCH = auto()


class Slot(NamedTuple):
    """What a path means to git."""

    kind: str
    role: Role
    path: str  # relative to the common dir, or absolute if outside it
    name: str | None = None
    git_dir: str | None = None  # its git dir relative to the common dir, with a final slash; "" for the main one


# What happened to a path. fanotify merges events, so these combine. The values are its own.
MODIFIED = 0x2
ATTRIBUTES = 0x4
CLOSED = 0x8
OPENED = 0x20
REPLACED = 0x80
CREATED = 0x100
DELETED = 0x200
DIRECTORY = 0x40000000
MAPPED = 0x10  # ours: the writer has it mapped, and may have stored there
APPEARED = CREATED | REPLACED
COMMITTED = APPEARED | MODIFIED | DELETED

UNKNOWN_TID = -1


class Write(NamedTuple):
    tid: int
    operations: int
    slot: Slot
    inferred: bool = False  # found in a new directory; `tid` made the directory


class Delta(NamedTuple):
    """How one path differs across a batch of writes."""

    existed: bool
    rewritten: bool  # the same file at the same size, with other bytes
    restamped: bool  # the same file at the same size, with another mtime
    mode_changed: bool
    chmodded: bool  # a change to its attributes was more than a touch, even if it was put back
    changes: Callable[[], list[Change] | None]  # by meaning; None if that is unknown


class Batch(NamedTuple):
    """Writes that came between two readings of the repository. Times are the monotonic clock's, in nanoseconds."""

    since: int  # no write is older
    complete_to: int  # no older write is still to come
    until: int  # no write is newer
    writes: Sequence[Write] = ()
    deltas: Mapping[str, Delta] = {}  # by Slot.path
    overflowed: bool = False


class Place(Enum):
    TRACKED = auto()  # a live worktree's top, or a directory with tracked files
    UNTRACKED = auto()  # elsewhere inside a live worktree
    OUTSIDE = auto()


class Site(Protocol):
    """What the judge may ask about the live repository."""

    common_dir: str
    git_dir: str  # the run's own, as in Slot.git_dir

    def locate(self, directory: str) -> Place: ...

    def is_open_for_writing(self, slot: Slot) -> bool:
        """By anyone at all, through a descriptor or a mapping."""

    def has_gitfile_above(self, directory: str) -> bool:
        """Whether git, starting there, would find a .git file that leads to this repository."""

    def is_redirected_here(self, image: Image) -> bool | None:
        """For a git command that names where it writes, whether that is live. None for any other."""
