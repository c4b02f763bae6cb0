"""Loads and attaches the probes, through bcc."""

import ctypes
import mmap
import os
import re
import struct
import sys
from collections.abc import Mapping

from gitwitness.kernel.compiler import compiled_probes, import_bcc, native_output_hidden, read_text
from gitwitness.kernel.libc import checked
from gitwitness.kernel.records import VARIABLE_NAME_BYTES
from gitwitness.kernel.ring import Ring
from gitwitness.model.errors import NoPrivilege, Refused, UnsupportedKernel

# Exit first and fork last, so that no task is seen to start whose exec or end could be missed.
TRACEPOINTS = {"sched_process_exit": "on_exit", "sched_process_exec": "on_exec", "task_newtask": "on_fork"}
RING_BYTES = 16 << 20
WAKE_BYTES = 256 << 10  # for each CPU
SIEVE_BITS, SIEVE_FACTOR = 12, 0x9E3779B1
NEEDED_CAPABILITY = 1 << 21  # CAP_SYS_ADMIN, which fanotify needs and which covers BPF
INSTRUCTION = struct.Struct("BBhi")  # opcode, registers, offset, immediate
LOAD_WIDE, FROM_MAP_FD = 0x18, 1


def has_privilege() -> bool:
    """Whether this process has CAP_SYS_ADMIN where it counts: root in a user namespace does not."""
    effective = re.findall(r"CapEff:\s*(\w+)", read_text("/proc/self/status"))[0]
    initial = read_text("/proc/self/uid_map").split() == ["0", "0", "4294967295"]
    return initial and bool(int(effective, 16) & NEEDED_CAPABILITY)


def _with_maps(code: bytes, descriptors: Mapping[int, int]) -> bytes:
    """The same instructions, referring to these maps in place of the compiler's."""
    return b"".join(
        INSTRUCTION.pack(op, regs, offset, descriptors[value] if (op, regs >> 4) == (LOAD_WIDE, FROM_MAP_FD) else value)
        for op, regs, offset, value in INSTRUCTION.iter_unpack(code)
    )


class Probes:
    """The attached probes. They detach when the process ends, however it ends."""

    def __init__(self, variables: Mapping[str, int]) -> None:
        if not has_privilege():
            raise NoPrivilege("tracing needs CAP_SYS_ADMIN on the host")
        bcc = import_bcc()
        constants = {"RING_PAGES": RING_BYTES // mmap.PAGESIZE, "WAKE_BYTES": WAKE_BYTES}
        compiled = compiled_probes(bcc, constants | {"SIEVE_BITS": SIEVE_BITS, "SIEVE_FACTOR": SIEVE_FACTOR})
        self._bcc = library = bcc.lib
        self._sieve, self._skipped = bytearray(1 << SIEVE_BITS), 0
        self._programs: dict[str, int] = {}
        try:
            with native_output_hidden():
                self._maps = {
                    name: checked(library.bcc_create_map(kind, name.encode(), *shape))
                    for name, (_, kind, *shape) in compiled["maps"].items()
                }
                descriptors = {facts[0]: self._maps[name] for name, facts in compiled["maps"].items()}
                for name, text in compiled["functions"].items():
                    code = _with_maps(bytes.fromhex(text), descriptors)
                    arguments = bcc.BPF.RAW_TRACEPOINT, name.encode(), code, len(code), b"Dual MIT/GPL", 0, 0, None, 0
                    self._programs[name] = checked(library.bcc_prog_load(*arguments))
                self.capture(variables)
                self.attach()
        except OSError as error:
            raise UnsupportedKernel(
                f"the probes did not load: {error.strerror}. GITWITNESS_DEBUG=1 shows why"
            ) from None
        self.ring = Ring(self._maps["records"], RING_BYTES)
        self._statistics = [os.open(f"/proc/self/fdinfo/{fd}", os.O_RDONLY) for fd in self._programs.values()]

    def attach(self) -> None:
        self.links = [
            checked(self._bcc.bpf_attach_raw_tracepoint(self._programs[function], tracepoint.encode()))
            for tracepoint, function in TRACEPOINTS.items()
        ]

    def capture(self, variables: Mapping[str, int]) -> None:
        """Record these variables too from now on, each with the flags that it gives an exec."""
        for name, flags in variables.items():
            prefix = f"{name}=".encode()
            opening = int.from_bytes(prefix[:4], sys.byteorder)
            self._sieve[(opening * SIEVE_FACTOR & 0xFFFFFFFF) >> (32 - SIEVE_BITS)] = 1
            key = struct.pack(f"I{VARIABLE_NAME_BYTES}s", len(prefix) * 8, prefix)
            if self._bcc.bpf_update_elem(self._maps["variables"], key, struct.pack("I", flags), 0):
                raise Refused(f"the probes have no room for the variable {name}", "Name fewer label-variables.")
        checked(self._bcc.bpf_update_elem(self._maps["sieves"], bytes(4), bytes(self._sieve), 0))

    def lost(self, thorough: bool) -> int:
        """Records that found the ring full, and events that the kernel skipped because a probe was running.

        The second count is slow to read, so it is brought up to date only if `thorough`.
        """
        if thorough:
            statistics = b"".join(os.pread(fd, 1024, 0) for fd in self._statistics)
            self._skipped = sum(map(int, re.findall(rb"recursion_misses:\s*(\d+)", statistics)))
        full = ctypes.c_uint64()
        checked(self._bcc.bpf_lookup_elem(self._maps["lost"], bytes(4), ctypes.byref(full)))
        return full.value + self._skipped
