"""What `run --block` makes read-only."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from gitwitness.git.files import is_within
from gitwitness.git.layout import Layout
from gitwitness.kernel.mounts import make_read_only


def _protected_paths(layout: Layout, top: str) -> Iterator[str]:
    """The outermost ones that exist."""
    slot = layout.slot(top)
    if slot and slot.kind == "protected-path":
        yield top
    elif slot is None and os.path.isdir(top) and not os.path.islink(top):
        for name in os.listdir(top):
            yield from _protected_paths(layout, f"{top}/{name}")


def confinement(layout: Layout) -> Callable[[], None]:
    protected = [path for tree in layout.protected_trees for path in _protected_paths(layout, tree)]
    others = [*layout.grafts, *layout.hook_trees, *layout.outside_files, *protected]
    others = sorted({path for path in others if os.path.exists(path) and not os.path.islink(path)})
    tops = [os.path.dirname(layout.common_dir), *layout.worktrees]
    pinned = [top for top in tops if top != "/" and not is_within(top, layout.common_dir)]
    # `git status` runs git-lfs's filter, which needs somewhere to write.
    scratch = [path for path in [f"{layout.common_dir}/lfs/tmp"] if os.path.isdir(path)]
    return partial(make_read_only, layout.common_dir, others, pinned, scratch)
