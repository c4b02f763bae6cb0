"""Who a write is charged to: the writer, its command and its scope."""

import os
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from gitwitness.judge.runs import Blame, Run, blame
from gitwitness.judge.tree import ProcessTree, Task
from gitwitness.model.events import Effect, GitCommand, Image
from gitwitness.model.findings import Ancestor
from gitwitness.model.redact import redact_argv

MAX_ANCESTORS = 128


@dataclass(eq=False, slots=True)
class Actor:
    task: Task
    run: Run | None  # None for an outsider
    blame: Blame
    image: Image | None
    command: Task  # the outermost git that this write is part of, or else the writer's process
    command_image: Image | None

    @property
    def git(self) -> GitCommand | None:
        return self.image.git if self.image else None

    @property
    def only_reads(self) -> bool:
        return self.git is not None and self.git.effect is Effect.READS

    @property
    def party(self) -> Hashable:
        """Equal for actors who would get the same blame."""
        scope = self.blame.scope
        return self.run, scope.test, scope.fixture, scope.candidates

    @property
    def key(self) -> Hashable:
        """Equal for the writes that make up one finding."""
        return self.command, self.run, self.blame

    def names(self, name: str | None) -> bool:
        """Whether this git's command line mentions that ref or config key."""
        if not name or not self.git:
            return False
        short = name.split("/", 2)[-1] if name.startswith("refs/") else name
        return name == self.git.config_key or name in self.git.arguments or short in self.git.arguments


def processes(tree: ProcessTree, task: Task) -> Iterator[tuple[Task, Image | None]]:
    """The writer's process and each one above it, with the program that it ran at the time."""
    for count, (ancestor, until) in enumerate(task.lineage()):
        if count >= MAX_ANCESTORS:
            return
        if ancestor.parent is None or ancestor.parent.pid != ancestor.pid or ancestor.tid == ancestor.pid:
            yield ancestor, tree.image(ancestor, until)


def identify(tree: ProcessTree, task: Task, run: Run | None, since: int) -> Actor:
    charged = blame(tree, run, task, alive_at=since) if run else Blame()
    line = processes(tree, task)
    command, image = next(line, (task, None))
    command_image = image
    for process, program in line:
        # A git that runs the tests, from a hook or a bisection, is not the command that did this.
        if process.runs != task.runs:
            break
        if program and program.git:
            if run and blame(tree, run, process).scope != charged.scope:
                break
            command, command_image = process, program
    return Actor(task, run, charged, image, command, command_image)


def program_names(tree: ProcessTree, actor: Actor) -> set[str]:
    """What the writer and its ancestors in the run are called, interpreted scripts included."""
    names = set()
    for process, image in processes(tree, actor.task):
        if actor.run not in process.runs:
            break
        if image:
            script = () if image.git else image.argv[1:2]
            names |= {os.path.basename(word) for word in (image.exe or "", *image.argv[:1], *script)}
    return names


def describe(process: Task, image: Image | None, with_argv: bool = True) -> Ancestor:
    name = os.fsdecode(process.name.partition(b"\0")[0]) or None
    described = Ancestor(pid=process.pid, uid=process.uid, exe=(image and image.exe) or name)
    if image and with_argv:
        described["argv"], described["cwd"] = redact_argv(image.argv), image.cwd
    return described


def ancestry(tree: ProcessTree, actor: Actor, reader: int) -> list[Ancestor]:
    """Argv is kept for git, the writer, its nearest other ancestor and the run's own processes.

    `reader` is the uid that will see it, who is shown no other user's.
    """
    described: list[Ancestor] = []
    seen_other = False
    for process, image in processes(tree, actor.task):
        is_git = bool(image and image.git)
        needed = is_git or not described or not seen_other
        seen_other |= bool(described) and not is_git
        with_argv = actor.run in process.runs or (needed and reader in (0, process.uid))
        described.append(describe(process, image, with_argv))
    return described
