"""Compiles the probes with the distribution's bcc, once for each boot."""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import json
import mmap
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any, TypedDict

from gitwitness.kernel.btf import VMLINUX, KernelTypes
from gitwitness.model.errors import BccNotInstalled, UnsupportedKernel

SOURCES = ("common.c", "fork.c", "exec.c", "exit.c")
FUNCTIONS = ("on_fork", "on_exec", "on_exit")
MAPS = ("records", "lost", "sent_bytes", "workspaces", "sieves", "variables")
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
# Compiling is most of an embedded agent's start. Only root can write here, and a reboot clears it.
CACHE = "/run/gitwitness-probes.json"


class Compiled(TypedDict):
    inputs: list[object]
    maps: dict[str, list[int]]  # the fd that the code refers to it by, then the arguments that create it
    functions: dict[str, str]  # instructions, in hex


def source_directory() -> str:
    """Inside the wheel, or else at the top of a checkout."""
    shipped = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "probes")
    return shipped if os.path.isdir(shipped) else os.path.normpath(f"{shipped}/../../../probes")


def read_text(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def import_bcc() -> Any:
    """Load that one package, and nothing else that lies beside it."""
    folders = ["/usr/lib/python3/dist-packages"]
    folders += [f"/usr/lib/{name}/site-packages" for name in os.listdir("/usr/lib") if name.startswith("python3")]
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
def native_output_hidden() -> Iterator[None]:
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


def compiled_probes(bcc: Any, constants: dict[str, int]) -> Compiled:
    if not os.path.exists(VMLINUX):
        raise UnsupportedKernel(f"this kernel has no BTF at {VMLINUX} (CONFIG_DEBUG_INFO_BTF)")
    constants = constants | {
        "AGENT_PID_NAMESPACE": os.stat("/proc/self/ns/pid").st_ino,
        "CPU_COUNT": bcc.lib.libbpf_num_possible_cpus(),
        "HOST_PAGE_SIZE": mmap.PAGESIZE,
    }
    header, *sources = (read_text(f"{source_directory()}/{name}") for name in ("records.h", *SOURCES))
    inputs: list[object] = [read_text("/proc/sys/kernel/random/boot_id"), constants, header, sources]
    with contextlib.suppress(OSError, ValueError, KeyError), open(CACHE, "rb") as file:
        status = os.fstat(file.fileno())
        cached: Compiled = json.load(file)
        if status.st_uid == 0 and not status.st_mode & 0o022 and cached["inputs"] == inputs:
            return cached
    compiled = _compile(bcc, "\n".join(sources), constants | _layouts(bcc.lib), inputs)
    with contextlib.suppress(OSError):
        fresh = f"{CACHE}.{os.urandom(4).hex()}"
        with open(os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as output:
            json.dump(compiled, output)
        os.replace(fresh, CACHE)
    return compiled


def _layouts(libbpf: ctypes.CDLL) -> dict[str, int]:
    with contextlib.closing(KernelTypes(libbpf)) as types:
        return {"SIZE_upid": types.size("upid")} | {
            f"OFFSET_{name}_{member}": offset
            for name, members in MEMBERS.items()
            for member, offset in types.offsets(name, members).items()
        }


def _compile(bcc: Any, text: str, definitions: dict[str, int], inputs: list[object]) -> Compiled:
    os.environ["BCC_KERNEL_SOURCE"] = folder = source_directory()
    try:
        with native_output_hidden():
            flags = [f"-I{folder}", *(f"-D{name}={value}" for name, value in definitions.items())]
            module = bcc.BPF(text=text.encode(), cflags=flags)
    except Exception as error:  # bcc raises nothing narrower
        raise UnsupportedKernel(f"the probes did not compile ({error}); GITWITNESS_DEBUG=1 shows why") from None
    maps = {}
    for name in MAPS:
        fd = bcc.lib.bpf_table_fd(module.module, name.encode())
        facts = dict(re.findall(r"(\w+):\s*(\w+)", read_text(f"/proc/self/fdinfo/{fd}")))
        maps[name] = [
            fd,
            *(int(facts[key], 0) for key in ("map_type", "key_size", "value_size", "max_entries", "map_flags")),
        ]
    functions = {name: module.dump_func(name).hex() for name in FUNCTIONS}
    module.cleanup()
    return Compiled(inputs=inputs, maps=maps, functions=functions)
