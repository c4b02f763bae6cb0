"""The CI job that a process belongs to."""

from collections.abc import Mapping

from gitwitness.model.findings import Job
from gitwitness.model.redact import redact_text

# Each provider's id, then the variables that make up its URL and the form that they go in.
_PROVIDERS = {
    "github": ("GITHUB_RUN_ID", ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"), "{}/{}/actions/runs/{}"),
    "gitlab": ("CI_JOB_ID", ("CI_JOB_URL",), "{}"),
    "buildkite": ("BUILDKITE_JOB_ID", ("BUILDKITE_BUILD_URL", "BUILDKITE_JOB_ID"), "{}#{}"),
    "jenkins": ("BUILD_ID", ("BUILD_URL",), "{}"),
}
JOB_VARIABLES = frozenset(name for identifier, parts, _ in _PROVIDERS.values() for name in (identifier, *parts))


def job_of(variables: Mapping[str, str]) -> Job | None:
    for provider, (identifier, parts, form) in _PROVIDERS.items():
        if variables.get(identifier):
            values = [variables.get(name) for name in parts]
            url = redact_text(form.format(*values)) if all(values) else None
            return Job(provider=provider, id=variables[identifier], url=url)
    return None
