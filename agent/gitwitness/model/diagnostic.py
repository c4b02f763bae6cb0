"""A finding in words: what happened, how, why, and what to do."""

import os
import shlex
from collections.abc import Callable

from gitwitness.model.findings import OUTSIDER, Ancestor, Change, Finding, culprit
from gitwitness.model.redact import REDACTED
from gitwitness.model.text import printable

Style = Callable[[str, str], str]  # a role ("title", "label" or "faint") and the text
MAX_LINES_OF_A_KIND = 8
MAX_COMMAND_LENGTH = 140

_UNSET = "unset $(git rev-parse --local-env-vars) before the tests start."
_OWN_REPOSITORY = "Run git in a temporary repository, with cwd= or -C, and stop if changing to it fails."
_ADVICE = {
    "inherited-git-dir": ("git inherited GIT_DIR={}, which outranks the working directory.", _UNSET),
    "inherited-index-file": ("git inherited GIT_INDEX_FILE={}, which names the live index.", _UNSET),
    "walk-up": (
        "{} is no repository, so git walked up to the live one.",
        "Run `git init` there first, move it out of the checkout, or set GIT_CEILING_DIRECTORIES.",
    ),
    "copied-gitfile": (
        "{} lies in a copy of a worktree, whose .git file still leads to the live repository.",
        "Leave .git out of the copy, or use `git clone`.",
    ),
    "cwd": ("git ran in {}, which is part of the live checkout.", _OWN_REPOSITORY),
    "explicit-path": ("git was pointed at {}.", "Point it at a temporary repository or a clone."),
}


def advice(finding: Finding) -> list[tuple[str, str]]:
    """Labelled sentences: why, how to fix the test, and how to undo the change."""
    lines = [("At", finding["call_site"])] if finding["call_site"] else []
    if finding["late"]:
        during = f", while {finding['during']} ran" if finding["during"] else ""
        lines.append(("When", f"After its scope had ended{during}. It left a process or thread running."))
    if finding["confidence"] != "observed":
        inferred = "The writer was inferred from what it did around this write."
        unseen = "A snapshot differed, so something outside the tests may have done it."
        lines.append(("Note", unseen if finding["confidence"] == "snapshot" else inferred))
    if finding["candidates"] and not finding["phase"]:
        lines.append(("Tests", ", ".join(finding["candidates"][:10])))
    if finding["suite"] and not finding["test"]:
        lines.append(("Next", "Run again with --one-test-per-process to name the test."))
    if finding["reason"]:
        return [*lines, ("Allowed", finding["reason"])]
    if finding["status"] == OUTSIDER:
        return lines
    if finding["cause"] in _ADVICE:
        why, fix = _ADVICE[finding["cause"] or ""]
        lines += [("Why", why.format(finding["cause_detail"] or "the live repository")), ("Fix", fix)]
    elif any(change["kind"] == "global-config" for change in finding["changes"]):
        lines.append(("Fix", "Set GIT_CONFIG_GLOBAL, or HOME, to a temporary path for the tests."))
    else:
        lines.append(("Fix", "Give the test a temporary repository or a clone to work on."))
    undo = [command for change in finding["changes"] if (command := undo_command(change))]
    if finding["decoy"]:
        return lines
    if len(undo) == 1:
        lines.append(("Undo", shlex.join(undo[0])))
    elif finding["run"] and not finding["blocked"]:
        lines.append(("Undo", f"gitwitness repair {finding['run']}"))
    return lines


def is_exact(value: str | None) -> bool:
    """Whether a recorded value is the real one, with nothing redacted or escaped."""
    return value is None or not (REDACTED in value or "\\x" in value)


def undo_command(change: Change) -> list[str] | None:
    name, path, before, after = change["name"], change["path"] or "", change.get("before"), change.get("after")
    if name is None or "before" not in change or before == after or not (is_exact(before) and is_exact(name)):
        return None
    if change["kind"].endswith("config") and (path == "config" or path.startswith("/")) and "\n" not in (before or ""):
        where = [] if path == "config" else ["--file", path]
        return ["git", "config", *where, *(["--unset-all", name] if before is None else [name, before])]
    if change["kind"] == "ref" and not path.startswith(("modules/", "worktrees/")) and " " not in (before or ""):
        return ["git", "update-ref", *(["-d", name] if before is None else [name, before])]
    return None


def shown_value(change: Change, side: str) -> str:
    if side not in change:
        return "?"
    value = change.get("before") if side == "before" else change.get("after")
    if value is None:
        return "(none)"
    if change["kind"] in ("ref", "head", "index"):
        return " ".join(word[:10] if len(word) in (40, 64) and word.isalnum() else word for word in value.split(" "))
    return value if len(value) <= 80 else value[:79] + "…"


def change_cells(change: Change) -> tuple[str, str, str]:
    """The kind, what changed, and how."""
    what = f"git {change['name']}" if change["kind"] == "command" else change["name"] or change["path"] or ""
    before, after = shown_value(change, "before"), shown_value(change, "after")
    if before == after == "?":
        return change["kind"], what, ""
    same = change.get("before") == change.get("after") and before == after != REDACTED
    return change["kind"], what, "written, and ends as it was" if same else f"{before} → {after}"


def command_line(process: Ancestor) -> str:
    argv = process.get("argv") or [process["exe"] or "?"]
    line = shlex.join([os.path.basename(argv[0]), *argv[1:]])
    return line if len(line) <= MAX_COMMAND_LENGTH else line[: MAX_COMMAND_LENGTH - 1] + "…"


def process_chain(finding: Finding) -> list[str]:
    """From the top of the run down to the writer."""
    shown: list[Ancestor] = []
    for process in finding["ancestry"]:
        argv = process.get("argv", [])
        is_wrapper = "run" in argv[1:4] and any(os.path.basename(word) == "gitwitness" for word in argv[:3])
        if shown and (is_wrapper or not argv):
            break
        shown.append(process)
    lines = [f"{command_line(process)} ({process['pid']})" for process in reversed(shown)]
    if shown and shown[0].get("cwd") and not finding["attempted"]:
        lines[-1] += f"  in {shown[0].get('cwd')}"
    if finding["attempted"]:
        lines.append(f"{shlex.join(finding['attempted'])[:MAX_COMMAND_LENGTH]}  (not started)")
    return [f"{'   ' * (depth - 1)}└─ {line}" if depth else line for depth, line in enumerate(lines)]


def headline(finding: Finding) -> str:
    if finding["confidence"] == "snapshot":
        during = culprit(finding) if finding["test"] or finding["fixture"] or finding["phase"] else "the run"
        return f"the live repository {finding['worktree']} changed during {during}"
    verb = "would have changed" if finding["decoy"] else "tried to change" if finding["blocked"] else "changed"
    return f"{culprit(finding)} {verb} the live repository {finding['worktree']}"


def origin(finding: Finding) -> str:
    """When and where it was found."""
    job = finding["job"] and (finding["job"]["url"] or f"job {finding['job']['id']}")
    parts = (finding["time"], finding["host"], finding["branch"], finding["run"] and f"run {finding['run']}", job)
    return "  ".join(filter(None, parts))


def diagnostic(finding: Finding, style: Style = lambda _, text: text, with_origin: bool = False) -> str:
    rows, counts, omitted = [], dict.fromkeys((c["kind"] for c in finding["changes"]), 0), finding["omitted_changes"]
    for change in finding["changes"]:
        counts[change["kind"]] += 1
        if counts[change["kind"]] <= MAX_LINES_OF_A_KIND:
            rows.append([printable(cell) for cell in change_cells(change)])
        else:
            omitted += 1
    widths = [min(48, max((len(row[column]) for row in rows), default=0)) for column in range(2)]
    lines = [style("title", printable(headline(finding))), ""]
    lines[1:1] = [style("faint", printable(origin(finding)))] if with_origin else []
    lines += [
        f"  {style('label', kind.ljust(widths[0]))}  {what:{widths[1]}}  {how}".rstrip() for kind, what, how in rows
    ]
    lines += [f"  … and {omitted} more"] if omitted else []
    if chain := process_chain(finding):
        lines += ["", *(f"  {printable(line)}" for line in chain)]
    if notes := advice(finding):
        lines += ["", *(f"  {style('label', label.ljust(4))}  {printable(text)}" for label, text in notes)]
    return "\n".join(lines)
