"""Every checkout that the daemon watches, and the implicit runs on this host."""

import glob
import os
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial

from gitwitness.daemon.checkout import Checkout, covers, owner_of
from gitwitness.daemon.config import DaemonConfig
from gitwitness.daemon.finder import Finder
from gitwitness.daemon.implicit import ImplicitRun, RunOpener, implicit_run
from gitwitness.engine.engine import Engine
from gitwitness.engine.view import RootedFiles
from gitwitness.git.discovery import Repository, checkout_at
from gitwitness.judge.docket import SECOND
from gitwitness.judge.runs import Run
from gitwitness.kernel.access import acting_as
from gitwitness.model.errors import GitwitnessError
from gitwitness.model.protocol import kernel_time

GRACE = SECOND


class Checkouts:
    def __init__(self, engine: Engine, log: Callable[[str], None]) -> None:
        self._engine, self._log = engine, log
        self._files = RootedFiles(os.open("/", os.O_PATH))
        self.watched: dict[str, Checkout] = {}  # by common dir
        self.failures: dict[str, str] = {}  # why a checkout is not watched, by its top
        self._tops: dict[str, set[str]] = {}  # those that matched a pattern, by common dir
        self._starting: dict[str, threading.Thread] = {}
        self._owners: dict[str, int] = {}
        self._lock = threading.Lock()
        self._finder = Finder(self._offer)
        self._opener = RunOpener(engine, self._find_home)
        self._looking_anew = True
        self._limit = 0

    def start(self, config: DaemonConfig) -> None:
        """Returns once the checkouts that exist are watched."""
        with self._engine.lock:
            self._opener.configure(config.runners)
            self._opener.begin()
        self.configure(config)
        self._finder.start()
        self._engine.on_tick, self._engine.on_flush = self._tick, self._flush

    def configure(self, config: DaemonConfig) -> None:
        self._limit = config.checkouts_per_user
        with self._engine.lock:
            self._opener.configure(config.runners)
        self._looking_anew = True
        with self._lock:
            self._tops.clear()
            self.failures.clear()
        self._finder.look_for(config.watch)
        for thread in list(self._starting.values()):
            thread.join()
        self._looking_anew = False
        for common_dir, checkout in list(self.watched.items()):
            if common_dir not in self._tops:
                self._retire(checkout, "the checkout no longer matches the daemon's config")

    def _offer(self, top: str) -> bool:
        try:
            owner = self._files.lstat(f"{top}/.git")
            with acting_as(owner_of(owner)[0]):
                repository = checkout_at(top, self._files)
                status = repository and self._files.lstat(repository.common_dir)
        except (OSError, GitwitnessError):
            return not os.path.lexists(f"{top}/.git")
        if repository is None or status is None:
            return False
        if status.st_uid != owner.st_uid:  # a gitfile must not lead to someone else's repository
            return False
        common_dir = repository.common_dir
        with self._lock:
            self._tops.setdefault(common_dir, set()).add(top)
            known = self.watched.get(common_dir)
            if known or common_dir in self._starting:
                return bool(known and self._is_current(known, status))
            if Counter(self._owners.values())[owner.st_uid] >= self._limit:
                self._fail(top, f"its owner already has {self._limit} watched checkouts")
                return True
            appeared = 0 if self._looking_anew else kernel_time()
            # Its own thread, since a large repository takes a while to scan.
            thread = threading.Thread(target=self._watch, args=(repository, status, appeared), daemon=True)
            self._starting[common_dir], self._owners[common_dir] = thread, owner.st_uid
            thread.start()
        return True

    def _is_current(self, checkout: Checkout, status: os.stat_result) -> bool:
        """If not, it is retired, and the finder's next look watches its successor."""
        if checkout.watch.repository_id == (status.st_dev, status.st_ino) and not checkout.watch.was_removed:
            return True
        checkout.watch.defer(partial(self._retire, checkout, "the checkout was deleted or replaced"))
        return False

    def _watch(self, repository: Repository, owner: os.stat_result, appeared: int) -> None:
        common_dir, checkout = repository.common_dir, None
        try:
            checkout = Checkout(self._engine, repository, self._files, owner, appeared)
        except (GitwitnessError, OSError) as error:
            if os.path.exists(common_dir):
                self._fail(repository.worktree, str(error))
        finally:
            with self._lock:
                del self._starting[common_dir]
                if checkout:
                    self.watched[common_dir] = checkout
                else:
                    del self._owners[common_dir]
        if checkout:
            self.failures.pop(repository.worktree, None)
            with self._engine.lock:
                self._engine.catch_up()
                for run in self._opener.active:
                    self._find_home(run)
            checkout.watch.start()
            self._log(f"watching {repository.worktree}")

    def _fail(self, top: str, why: str) -> None:
        if self.failures.get(top) != why:
            self._log(f"not watching {top}: {why}")
        self.failures[top] = why

    def _retire(self, checkout: Checkout, reason: str) -> None:
        common_dir = checkout.watch.repository.common_dir
        with self._lock:
            if self.watched.get(common_dir) is not checkout:
                return
            del self.watched[common_dir], self._owners[common_dir]
            tops = self._tops.pop(common_dir, set())
        for top in tops:
            self._finder.look_again(top)
        checkout.close("watch ended", reason)
        self._log(f"no longer watching {checkout.watch.repository.worktree}")

    def _find_home(self, run: ImplicitRun) -> None:
        homes = [(len(top), each) for each in list(self.watched.values()) if (top := each.worktree_holding(run.cwd))]
        if homes and run.home is None:
            max(homes, key=lambda home: home[0])[1].adopt(run)

    def on_client_run(self, run: Run) -> None:
        """`pytest --gitwitness` is a runner's command too, and must not count twice."""
        implicit = implicit_run(run.root)
        if implicit and covers(self._engine, run, implicit, implicit.repository_id):
            implicit.superseded = True

    def _tick(self) -> None:
        if self._opener.active:
            with self._engine.lock:
                finished = self._opener.take_finished(GRACE)
            for run in finished:
                if run.home:
                    run.home.watch.defer(partial(run.home.finish, run))
        for checkout in list(self.watched.values()):
            if checkout.watch.was_removed:
                checkout.watch.defer(partial(self._retire, checkout, "the checkout was deleted or replaced"))
        for top in [top for top in self.failures if not os.path.lexists(f"{top}/.git")]:
            self.failures.pop(top, None)

    def _flush(self) -> None:
        """End the runs whose processes have, without the grace, so that a query made straight after sees them."""
        with self._engine.lock:
            finished = [(run.home, run) for run in self._opener.take_finished(0) if run.home]
        done = threading.Semaphore(0)
        for home, run in finished:
            home.watch.defer(partial(home.finish, run))
            home.watch.defer(done.release)
        for _ in finished:
            if not done.acquire(timeout=2):
                return

    def close(self) -> None:
        self._engine.catch_up()
        for checkout in list(self.watched.values()):
            checkout.close("restart", "the daemon stopped during the run")


def is_granted(config: DaemonConfig, uid: int, common_dir: os.stat_result) -> bool:
    """Paths are the host's, so the client's directory is recognised by its inode."""
    tops = (top for grant in config.grants if grant.uid == uid for top in glob.glob(grant.pattern))
    for path in (path for top in tops for path in (f"{top}/.git", top)):
        # A symlink that the user made there must not extend the grant.
        if os.path.realpath(path) == path and os.path.isdir(path) and os.path.samestat(os.stat(path), common_dir):
            return True
    return False
