"""Other tools, set up for the same job: who wrote in the git dir, and by way of which processes."""

import contextlib
import shutil
import subprocess
import time

from support.tools import wait_until


def installed(program):
    if not shutil.which(program):
        print(f"  ({program} is not installed, so it is left out)")
    return shutil.which(program)


@contextlib.contextmanager
def fatrace(mount):
    """It can only watch a whole mount, so it gets the benchmark's own."""
    with subprocess.Popen(
        ["fatrace", "--current-mount"], cwd=mount, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        time.sleep(0.02)
        try:
            yield
        finally:
            process.terminate()


def auditctl(*arguments):
    return subprocess.run(["auditctl", *arguments], check=True, capture_output=True, text=True).stdout


NEVER = ("never,task",)


@contextlib.contextmanager
def auditing(directory):
    """Starts auditd with its log in `directory`, and puts the kernel's settings back afterwards.

    Once auditing has been on, every new process pays for it until a never,task rule is set. So that rule
    stands whenever auditd is not being timed.
    """
    status = dict(line.split()[:2] for line in auditctl("-s").splitlines())
    if status["pid"] != "0" or auditctl("-l").strip() != "No rules" or status["enabled"] == "2":
        print("  (auditing is in use on this machine, so auditd is left out)")
        yield None
        return
    directory.mkdir()  # its own, since auditd makes it private
    (directory / "auditd.conf").write_text(
        f"log_file = {directory}/audit.log\nflush = INCREMENTAL_ASYNC\nfreq = 50\nmax_log_file = 1000\n"
        f"max_log_file_action = IGNORE\nspace_left = 2\nadmin_space_left = 1\nplugin_dir = {directory}/none\n"
    )
    auditctl("-a", *NEVER)
    daemon = subprocess.Popen(["auditd", "-n", "-c", directory], stderr=subprocess.DEVNULL)

    @contextlib.contextmanager
    def watching(git_dir, uid):
        auditctl("-D")
        auditctl("-a", "always,exit", "-F", "arch=b64", "-F", f"dir={git_dir}", "-F", "perm=wa", "-F", f"uid={uid}")
        auditctl("-a", "always,exit", "-F", "arch=b64", "-S", "execve,clone,clone3,fork,vfork", "-F", f"uid={uid}")
        try:
            yield
        finally:
            auditctl("-D")
            auditctl("-a", *NEVER)

    try:
        wait_until(lambda: f"pid {daemon.pid}" in auditctl("-s"))
        auditctl("-b", "8192")
        yield watching
    finally:
        daemon.terminate()
        daemon.wait()
        auditctl("-D")
        auditctl("-b", status["backlog_limit"])
        auditctl("-e", status["enabled"])


def strace(log):
    calls = "execve,clone,clone3,fork,vfork,openat,rename,renameat,renameat2,unlink,unlinkat,link,linkat,mkdir,rmdir"
    return "strace", "-f", "--seccomp-bpf", "-o", log, "-e", f"trace={calls}"
