"""Situations that a user can act on. Each carries its remedy and its exit status."""

EXIT_USAGE = 2
EXIT_UNVERIFIED = 42
EXIT_VIOLATED = 90
EXIT_UNOBSERVED = 91


class GitwitnessError(Exception):
    exit_status = EXIT_UNOBSERVED

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}" if self.remedy else self.message


class UsageError(GitwitnessError):
    """A bad option, or a bad value in a file that the user wrote."""

    exit_status = EXIT_USAGE


class NotARepository(GitwitnessError):
    pass


class CorruptRepository(GitwitnessError):
    pass


class NoPrivilege(GitwitnessError):
    def __init__(self, message: str) -> None:
        super().__init__(
            message,
            "Run as root, allow sudo, or start `gitwitness daemon` on this host. "
            "--portable (for pytest, --gitwitness=portable) needs no privilege, and sees less.",
        )


class BccNotInstalled(GitwitnessError):
    def __init__(self, message: str) -> None:
        super().__init__(
            message,
            "Install the distribution's package: `apt install python3-bpfcc` or `dnf install python3-bcc`. "
            "The PyPI package named bcc is unrelated.",
        )


class UnsupportedKernel(GitwitnessError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "It needs Linux 5.17 (or 5.15.154) or later, with BTF. Or use --portable.")


class CannotWatch(GitwitnessError):
    pass


class AgentUnreachable(GitwitnessError):
    pass


class Refused(GitwitnessError):
    """The agent, or a guard, turned the request down."""


class JournalError(GitwitnessError):
    pass


class WorktreeIsolationError(GitwitnessError):
    pass


class CannotStart(GitwitnessError):
    pass


def error_to_json(error: GitwitnessError) -> dict[str, str]:
    return {"error": type(error).__name__, "message": error.message, "remedy": error.remedy}


def error_from_json(reply: dict[str, str]) -> GitwitnessError:
    error = GitwitnessError(reply["message"], reply["remedy"])
    # Not through the subclass's own constructor, which may supply a remedy that this one has already.
    kinds = {kind.__name__: kind for kind in GitwitnessError.__subclasses__()}
    error.__class__ = kinds.get(reply["error"], GitwitnessError)
    return error
