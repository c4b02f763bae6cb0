import pytest

from gitwitness.model.jobs import job_of
from gitwitness.model.redact import redact_argv, redact_setting


@pytest.mark.parametrize(
    "argv",
    [
        ["git", "clone", "https://user:HUSH@host/r"],
        ["git", "clone", "https://user:HU@SH@host/r?private_token=HUSH"],
        ["git", "-c", "http.extraheader=AUTHORIZATION: basic HUSH", "fetch"],
        ["git", "config", "http.https://host/.extraheader", "X-Custom: HUSH"],
        ["git", "config", "credential.helper", "!f() { echo password=HUSH; }; f"],
        ["sh", "-c", "git config github.token HUSH && curl -H 'Authorization: Bearer HUSH'"],
        ["sh", "-c", "git config http.extraheader 'X-Custom: HUSH'"],
        ["tool", "--api-key", "HUSH", "--password=HUSH"],
        ["curl", "-u", "user:HUSH", "-H", "PRIVATE-TOKEN: HUSH", "-d", '{"secret": "HUSH"}'],
        ["env", "AWS_SECRET_ACCESS_KEY=HUSH", "X=ghp_HUSHHUSHHUSHHUSHHUSH"],
        ["gitwitness", "daemon", "--forward", "postgresql://u:HUSH@h/d?password=HUSH"],
    ],
)
def test_secrets_leave_argv(argv):
    redacted = redact_argv(argv)
    assert len(redacted) == len(argv)
    assert "SH" not in " ".join(redacted)


def test_ordinary_arguments_stay():
    argv = [
        "git",
        "push",
        "-u",
        "origin",
        "HEAD:refs/heads/token-fix",
        "ssh://git@host/r",
        "--author",
        "a@b",
        "tests/test_auth.py",
    ]
    assert redact_argv(argv) == argv
    assert redact_setting("user.email", "a@b.example") == ("user.email", "a@b.example")


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({"CI_JOB_ID": "7", "CI_JOB_URL": "https://g/7"}, ("gitlab", "7", "https://g/7")),
        ({"BUILDKITE_JOB_ID": "j", "BUILDKITE_BUILD_URL": "https://b/1"}, ("buildkite", "j", "https://b/1#j")),
        ({"BUILD_ID": "3", "BUILD_URL": "https://u:p@j/3/"}, ("jenkins", "3", "https://[redacted]@j/3/")),
        ({"GITHUB_RUN_ID": "9"}, ("github", "9", None)),
    ],
)
def test_jobs(variables, job):
    assert tuple(job_of(variables).values()) == job
