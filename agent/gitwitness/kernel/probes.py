"""Compiles and attaches the probes with the distribution's bcc."""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import mmap
import os
import re
import struct
import sys
import warnings
from collections.abc import Iterator, Mapping
from glob import glob
from pathlib import Path
from typing import Any

from gitwitness.kernel.btf import KernelTypes
from gitwitness.kernel.records import VARIABLE_NAME_BYTES
from gitwitness.kernel.ring import Ring
from gitwitness.model.errors import BccNotInstalled, NoPrivilege, Refused, UnsupportedKernel

SOURCES = ("common.c", "fork.c", "exec.c", "exit.c")
# Exit first and fork last, so that no task is seen to start whose exec or end could be missed.
TRACEPOINTS = {"sched_process_exit": "on_exit", "sched_process_exec": "on_exec", "task_newtask": "on_fork"}
MEMBERS = {
    "task_struct": ("thread_pid", "group_leader", "mm", "fs"),
    "pid": ("level", "numbers"),
    "upid": ("nr", "ns"),
    "pid_namespace": ("ns",),
    "ns_common": ("inum",),
    "mm_struct": ("arg_start", "arg_end", "env_start", "env_end", "start_stack", "exe_file"),
    "linux_binprm": ("argc", "envc"),
    "fs_struct": ("root", "pwd"),
    "file": ("f_path",),
    "path": ("mnt", "dentry"),
    "vfsmount": ("mnt_root",),
    "mount": ("mnt", "mnt_parent", "mnt_mountpoint"),
    "dentry": ("d_name", "d_parent"),
    "qstr": ("name",),
}
RING_BYTES = 16 << 20
WAKE_BYTES = 128 << 10  # for each CPU
SIEVE_BITS, SIEVE_FACTOR = 12, 0x9E3779B1
DISTRIBUTION_PACKAGES = ("/usr/lib/python3/dist-packages", "/usr/lib/python3*/site-packages")
NEEDED_CAPABILITY = 1 << 21  # CAP_SYS_ADMIN, which fanotify needs and which covers BPF


def source_directory() -> Path:
    package = Path(__file__).resolve().parents[1]
    return package / "probes" if (package / "probes").is_dir() else package.parents[1] / "probes"


def has_privilege() -> bool:
    """Whether this process has CAP_SYS_ADMIN where it counts: root in a user namespace does not."""
    effective = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    initial = Path("/proc/self/uid_map").read_text().split() == ["0", "0", "4294967295"]
    return initial and bool(int(effective, 16) & NEEDED_CAPABILITY)


def _import_bcc() -> Any:
    """Load that one package, and nothing else that lies beside it."""
    folders = [folder for pattern in DISTRIBUTION_PACKAGES for folder in glob(pattern)]
    spec = importlib.machinery.PathFinder.find_spec("bcc", folders)
    if spec is None or spec.loader is None:
        raise BccNotInstalled("bcc is not installed")
    module = sys.modules["bcc"] = importlib.util.module_from_spec(spec)
    try:
        with warnings.catch_warnings(action="ignore"):
            spec.loader.exec_module(module)
    except (ImportError, OSError) as error:
        raise BccNotInstalled(f"bcc cannot be loaded: {error}") from None
    return module


@contextlib.contextmanager
def _native_output_hidden() -> Iterator[None]:
    """clang and the verifier write straight to descriptor 2."""
    saved = os.dup(2)
    if not os.environ.get("GITWITNESS_DEBUG"):
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _definitions(libbpf: ctypes.CDLL) -> dict[str, int]:
    with contextlib.closing(KernelTypes(libbpf)) as types:
        layout = {
            f"OFFSET_{name}_{member}": offset
            for name, members in MEMBERS.items()
            for member, offset in types.offsets(name, members).items()
        }
        layout["SIZE_upid"] = types.size("upid")
    return layout | {
        "AGENT_PID_NAMESPACE": os.stat("/proc/self/ns/pid").st_ino,
        "CPU_COUNT": libbpf.libbpf_num_possible_cpus(),
        "HOST_PAGE_SIZE": mmap.PAGESIZE,
        "RING_PAGES": RING_BYTES // mmap.PAGESIZE,
        "WAKE_BYTES": WAKE_BYTES,
        "SIEVE_BITS": SIEVE_BITS,
        "SIEVE_FACTOR": SIEVE_FACTOR,
    }


class Probes:
    """The attached probes. They detach when the process ends, however it ends."""

    def __init__(self, variables: Mapping[str, int]) -> None:
        if not has_privilege():
            raise NoPrivilege("tracing needs CAP_SYS_ADMIN on the host")
        bcc = _import_bcc()
        self._libbpf = bcc.lib
        self._sieve = bytearray(1 << SIEVE_BITS)
        folder = source_directory()
        flags = [f"-I{folder}", *(f"-D{name}={value}" for name, value in _definitions(bcc.lib).items())]
        os.environ["BCC_KERNEL_SOURCE"] = str(folder)
        try:
            with _native_output_hidden():
                self._bpf = bcc.BPF(text=b"\n".join((folder / name).read_bytes() for name in SOURCES), cflags=flags)
                self.capture(variables)
                for tracepoint, function in TRACEPOINTS.items():
                    self._bpf.attach_raw_tracepoint(tp=tracepoint, fn_name=function)
        except Exception as error:  # bcc raises nothing narrower
            raise UnsupportedKernel(f"the probes did not load ({error}); GITWITNESS_DEBUG=1 shows why") from None
        self.ring = Ring(self._map("records"), RING_BYTES)
        self._lost, self._skipped = self._map("lost"), 0
        self._statistics = [os.open(f"/proc/self/fdinfo/{each.fd}", os.O_RDONLY) for each in self._bpf.funcs.values()]

    def capture(self, variables: Mapping[str, int]) -> None:
        """Record these variables too from now on, each with the flags that it gives an exec."""
        for name, flags in variables.items():
            prefix = f"{name}=".encode()
            opening = int.from_bytes(prefix[:4], sys.byteorder)
            self._sieve[(opening * SIEVE_FACTOR & 0xFFFFFFFF) >> (32 - SIEVE_BITS)] = 1
            key = struct.pack(f"I{VARIABLE_NAME_BYTES}s", len(prefix) * 8, prefix)
            if self._libbpf.bpf_update_elem(self._map("variables"), key, struct.pack("I", flags), 0):
                raise Refused(f"the probes have no room for the variable {name}", "Name fewer label-variables.")
        self._libbpf.bpf_update_elem(self._map("sieves"), bytes(4), bytes(self._sieve), 0)

    def lost(self, thorough: bool) -> int:
        """Records that found the ring full, and events that the kernel skipped because a probe was running.

        The second count is slow to read, so it is brought up to date only if `thorough`.
        """
        if thorough:
            statistics = b"".join(os.pread(fd, 1024, 0) for fd in self._statistics)
            self._skipped = sum(map(int, re.findall(rb"recursion_misses:\s*(\d+)", statistics)))
        full = ctypes.c_uint64()
        self._libbpf.bpf_lookup_elem(self._lost, bytes(4), ctypes.byref(full))
        return full.value + self._skipped

    def _map(self, name: str) -> int:
        return int(self._libbpf.bpf_table_fd(self._bpf.module, name.encode()))
