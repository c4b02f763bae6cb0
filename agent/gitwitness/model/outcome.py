"""What a run's report comes to: its text and its exit status."""

from collections import Counter

from gitwitness.model.diagnostic import Style, change_cells, command_line, diagnostic
from gitwitness.model.errors import EXIT_UNOBSERVED, EXIT_VIOLATED
from gitwitness.model.findings import Envelope, Finding, Gap, Report, culprit
from gitwitness.model.policy import Policy
from gitwitness.model.text import printable

MAX_IN_FULL, MAX_IN_BRIEF = 10, 40
PORTABLE_LIMITS = (
    "Portable mode compares snapshots. It cannot see who made a change, a change that was put back, "
    "or what a subprocess does to other branches, tags, the index or the working tree."
)


def exit_status(report: Report, policy: Policy) -> int:
    if report["violations"] and not policy.warn_only:
        return EXIT_VIOLATED
    if report["exit_status"]:
        return report["exit_status"]
    no_tests = any(gap["reason"] == "no tests" for gap in report["gaps"])
    return EXIT_UNOBSERVED if no_tests or (report["gaps"] and policy.gaps == "fail" and not policy.warn_only) else 0


def gap_at_end(policy: Policy, tests_seen: int, status: int | None) -> Gap | None:
    if status is None:
        return Gap(reason="unfinished", detail="the command did not start, or its end was not seen")
    if policy.require_tests and not tests_seen:
        return Gap(reason="no tests", detail="no test was seen, and the policy requires some")
    return None


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def brief(finding: Finding) -> str:
    changes = ", ".join(" ".join(filter(None, change_cells(change)[:2])) for change in finding["changes"][:3])
    writer = f" ({command_line(finding['ancestry'][0])})" if finding["ancestry"] else ""
    return printable(f"{culprit(finding).rstrip(',')}: {changes}{writer}")


def _briefly(title: str, findings: list[Finding], limit: int) -> list[str]:
    more = [f"  … and {len(findings) - limit} more"] if len(findings) > limit else []
    lines = [f"  {brief(f)}" + (printable(f" — {f['reason']}") if f["reason"] else "") for f in findings[:limit]]
    return ["\n".join([title, *lines, *more])] if findings else []


def describe_findings(found: Envelope, style: Style, with_origin: bool = False) -> list[str]:
    """Paragraphs. The first violation leads: later ones are often only its consequences."""
    violations, seen = found["violations"], Counter[str]()
    full, rest = list[Finding](), list[Finding]()
    for finding in violations:
        seen[culprit(finding)] += 1
        (full if len(full) < MAX_IN_FULL and seen[culprit(finding)] <= 3 else rest).append(finding)
    paragraphs = [diagnostic(finding, style, with_origin) for finding in full]
    if len(violations) > 1:
        paragraphs[0] = f"{style('label', 'First cause')}\n{paragraphs[0]}"
        paragraphs[1] = f"{style('label', 'Later')}\n{paragraphs[1]}"
    paragraphs += _briefly("Also:", rest, MAX_IN_BRIEF)
    paragraphs += _briefly("Allowed:", found["allowed"], 10)
    paragraphs += [style("faint", text) for text in _briefly("Not the tests' doing:", found["outsiders"], 5)]
    if gaps := [printable(f"  {gap['reason']}: {gap['detail']}") for gap in found["gaps"]]:
        paragraphs.append("\n".join([style("title", "Not everything could be seen:"), *gaps]))
    return paragraphs


def describe_report(report: Report, style: Style = lambda _, text: text) -> str:
    paragraphs = describe_findings(report, style)
    if survivors := [printable(f"  {command_line(each)} ({each['pid']})") for each in report["survivors"][:10]]:
        paragraphs.append("\n".join(["Still running, and no longer watched:", *survivors]))
    if report["mode"] == "portable":
        paragraphs.append(style("faint", PORTABLE_LIMITS))
    counts = [counted(len(report["violations"]), "violation"), counted(report["tests_seen"], "test")]
    verdict = style("title" if report["verdict"] != "clean" else "label", report["verdict"])
    return "\n\n".join([*paragraphs, f"gitwitness: {verdict} ({', '.join(counts)}; run {report['run']})"])
