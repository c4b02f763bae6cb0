"""A disposable stand-in for the live repository, and the environment that a hook in its linked worktree gets."""

import contextlib
import os
import shutil
import socket
import stat
import tempfile
import threading
from pathlib import Path

from gitwitness.git.config import last_value, lenient_config
from gitwitness.git.discovery import Repository
from gitwitness.git.files import LOCAL
from gitwitness.model.protocol import DECOY_VARIABLE, socket_address
from gitwitness.worktrees.model import Worktree, run_git

_QUIET = ("-c", f"core.hooksPath={os.devnull}", "-c", "gc.auto=0", "-c", "maintenance.auto=false")
_AUTHOR = ("-c", "user.name=Decoy", "-c", "user.email=decoy@example.invalid", "-c", "commit.gpgSign=false")


class Decoy:
    """It shares nothing with the live repository, but has its HEAD, so that tests which only read still pass."""

    def __init__(self, live: Repository) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="gitwitness-decoy-")).resolve()
        self._lock = threading.Lock()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._build(Worktree(live))
        except BaseException:
            self.close()
            raise

    def _build(self, live: Worktree) -> None:
        store, origin, linked = (str(self._root / name) for name in ("store.git", "origin.git", "linked"))
        top = self._root / "main" / (os.path.basename(live.top) or "checkout")
        config = lenient_config(LOCAL.read(f"{live.repository.common_dir}/config"))
        init = (
            "init",
            "--quiet",
            f"--object-format={last_value(config, 'extensions.objectformat') or 'sha1'}",
        )
        for arguments in (("--bare", store), ("--bare", origin), ("-b", "main", str(top))):
            run_git(*init, *arguments)
        common = top / ".git"
        # The objects stay in the store, so that mending the decoy is cheap.
        (common / "objects/info/alternates").write_text(f"{store}/objects\n")
        if commit := live.head()[1]:
            run_git(*_QUIET, "fetch", "--quiet", "--depth=1", "--no-tags", live.top, "HEAD:refs/heads/main", cwd=store)
            with contextlib.suppress(FileNotFoundError):
                shutil.copy(f"{store}/shallow", common)
            run_git(*_QUIET, "update-ref", "refs/heads/main", commit, cwd=str(top))
        else:
            run_git(*_QUIET, *_AUTHOR, "commit", "--quiet", "--allow-empty", "-m", "decoy", cwd=str(top))
        run_git("remote", "add", "origin", origin, cwd=str(top))
        run_git(*_QUIET, "worktree", "add", "--quiet", "--no-checkout", "-b", "topic", linked, cwd=str(top))
        run_git(*_QUIET, "read-tree", "HEAD", cwd=linked)

        git_dir = f"{common}/worktrees/linked"
        # The tests run in the live checkout, as they would under a real hook.
        self.repository = Repository(str(common), git_dir, live.top)
        address = f"@gitwitness-decoy-{os.urandom(16).hex()}"
        self._listener.bind(socket_address(address))
        self._listener.listen()
        self.variables = {"GIT_DIR": git_dir, "GIT_INDEX_FILE": f"{git_dir}/index", "GIT_PREFIX": ""}
        self.variables[DECOY_VARIABLE] = address
        self._trees = [top.parent, Path(origin), Path(linked)]
        self._pristine = {path: _image(path) for path in self._paths()}

    def _paths(self) -> list[Path]:
        return sorted(path for tree in self._trees if tree.exists() for path in (tree, *tree.rglob("*")))

    def restore(self) -> None:
        """Put back whatever differs. A test that is still running may undo that; the next call mends it."""
        with self._lock, contextlib.suppress(OSError):
            for path in reversed(self._paths()):
                if self._pristine.get(path) != _image(path):
                    shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
            for path, (mode, content) in self._pristine.items():
                if not os.path.lexists(path):
                    path.mkdir() if stat.S_ISDIR(mode) else path.write_bytes(content)
                    path.chmod(stat.S_IMODE(mode))

    def serve(self) -> None:
        """Restore whenever a runner asks, between two of its tests."""
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0]:
                    self.restore()

    def close(self) -> None:
        self._lock.acquire()  # for good: nothing may be restored once it is gone
        self._listener.close()
        shutil.rmtree(self._root, ignore_errors=True)


def _image(path: Path) -> tuple[int, bytes]:
    mode = path.lstat().st_mode
    return mode, path.read_bytes() if stat.S_ISREG(mode) else b""
