"""The open cases of one repository: what is charged to whom, whether it is allowed, and when it is settled."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from gitwitness.judge.actors import Actor, ancestry, program_names
from gitwitness.judge.cases import OWN_BRANCH, Case, stays_on_own_branch
from gitwitness.judge.causes import cause_of
from gitwitness.judge.sharing import Share
from gitwitness.judge.tree import ProcessTree
from gitwitness.model.events import Site, Slot
from gitwitness.model.findings import Change, Finding, likeliest
from gitwitness.model.policy import Suspect
from gitwitness.model.redact import redact_text
from gitwitness.model.scope import RunFacts

SECOND = 10**9
GIT_PATIENCE, OTHER_PATIENCE = 30 * SECOND, SECOND  # how long a live command's case stays open without a write


class Docket:
    def __init__(self, tree: ProcessTree, site: Site, facts: RunFacts) -> None:
        self._tree, self._site, self._facts = tree, site, facts
        self._cases: dict[Hashable, Case] = {}
        self._suspects: dict[Actor, Suspect] = {}
        self._changed: dict[Case, None] = {}

    def __bool__(self) -> bool:
        return bool(self._cases)

    def charge(self, slot: Slot, share: Share, now: int, blocked: bool = False) -> Case:
        actor, change = share.actor, share.change
        case = self._cases.get(actor.key)
        if case is None:
            case = self._cases[actor.key] = Case(actor, self.open_finding(actor))
            case.finding["blocked"] = blocked
        case.finding["blocked"] &= blocked
        if share.inferred:
            case.finding["confidence"] = "inferred"
        case.idle_since = now
        if change["name"] and slot.kind.endswith("config"):
            change["name"] = redact_text(change["name"])
        case.add(slot, change, self._reason(actor, change), share.filler)
        self._changed[case] = None
        return case

    def open_finding(self, actor: Actor) -> Finding:
        facts = self._facts
        if actor.run and actor.run.facts is not facts:  # a run that the daemon opened by itself
            own = actor.run.facts
            facts = own if own.repo == facts.repo else replace(facts, run=own.run, job=own.job)
        finding = facts.finding(actor.blame.scope)
        finding["late"], finding["during"] = actor.blame.late, actor.blame.during
        finding["ancestry"] = ancestry(self._tree, actor, facts.uid)
        return finding

    def take_changed(self) -> list[Case]:
        """The cases that have grown since the last call, brought up to date."""
        changed = list(self._changed)
        self._changed.clear()
        self._suspects.clear()
        for case in changed:
            finding, actor = case.conclude(), case.actor
            if actor.run:
                cause, path = cause_of(actor.command_image, actor.run.inherited, finding["changes"], self._site)
                finding["cause"], finding["cause_detail"] = cause, path and redact_text(path)
        return changed

    def settle(self, drained: int, force: Callable[[Actor], bool] | None = None) -> list[Case]:
        """Close the cases to which nothing more will come. Every write up to `drained` has been judged."""
        settled = []
        for key, case in list(self._cases.items()):
            command, image = case.actor.command, case.actor.command_image
            patience = GIT_PATIENCE if image and image.git else OTHER_PATIENCE
            if command.ended_before(drained) or drained - case.idle_since > patience or (force and force(case.actor)):
                settled.append(self._cases.pop(key))
        return settled

    def _reason(self, actor: Actor, change: Change) -> str | None:
        run, scope = actor.run, actor.blame.scope
        if run is None or change["kind"] in run.policy.never_allow:
            return None
        branch = run.facts.branch and f"refs/heads/{run.facts.branch}"
        if run.policy.own_branch and stays_on_own_branch(actor, change, self._site.git_dir, branch):
            return OWN_BRANCH
        if not run.policy.allow and not scope.allow:
            return None
        if actor not in self._suspects:
            test = likeliest(scope.test, scope.candidates)
            git = actor.command_image and actor.command_image.git
            programs = program_names(self._tree, actor)
            self._suspects[actor] = Suspect(test, scope.fixture, programs, git.subcommand if git else None)
        return run.policy.reason_for(change, self._suspects[actor], scope.allow)
