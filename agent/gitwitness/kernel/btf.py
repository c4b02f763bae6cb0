"""Struct layouts of the running kernel, through the libbpf that libbcc links."""

import ctypes
import struct
from collections.abc import Iterable

from gitwitness.model.errors import UnsupportedKernel

VMLINUX = "/sys/kernel/btf/vmlinux"
KIND_STRUCT = 4
TYPE = struct.Struct("III")  # name, info, size
MEMBER = struct.Struct("III")  # name, type, offset in bits


class KernelTypes:
    def __init__(self, libbpf: ctypes.CDLL) -> None:
        libbpf.btf__parse_raw.restype = libbpf.btf__type_by_id.restype = ctypes.c_void_p
        libbpf.btf__name_by_offset.restype = ctypes.c_char_p
        self._libbpf = libbpf
        self._btf = ctypes.c_void_p(libbpf.btf__parse_raw(VMLINUX.encode()))
        if not self._btf:
            raise UnsupportedKernel(f"the BTF at {VMLINUX} cannot be read")

    def close(self) -> None:
        self._libbpf.btf__free(self._btf)

    def size(self, name: str) -> int:
        return int(TYPE.unpack(ctypes.string_at(self._address(self._find(name)), TYPE.size))[2])

    def offsets(self, name: str, members: Iterable[str]) -> dict[str, int]:
        known = self._members(self._find(name))
        if missing := set(members) - known.keys():
            raise UnsupportedKernel(f"this kernel's struct {name} has no {', '.join(sorted(missing))}")
        return {member: known[member] for member in members}

    def _find(self, name: str) -> int:
        type_id: int = self._libbpf.btf__find_by_name_kind(self._btf, name.encode(), KIND_STRUCT)
        if type_id < 0:
            raise UnsupportedKernel(f"this kernel's BTF has no struct {name}")
        return type_id

    def _address(self, type_id: int) -> int:
        return int(self._libbpf.btf__type_by_id(self._btf, type_id))

    def _members(self, type_id: int) -> dict[str, int]:
        address = self._address(type_id)
        info = TYPE.unpack(ctypes.string_at(address, TYPE.size))[1]
        if (info >> 24) & 0x1F not in (KIND_STRUCT, KIND_STRUCT + 1):  # an unnamed bit field has no members
            return {}
        found = {}
        for name, member_type, bits in MEMBER.iter_unpack(
            ctypes.string_at(address + TYPE.size, MEMBER.size * (info & 0xFFFF))
        ):
            offset = (bits & 0xFFFFFF) // 8
            if name:
                found[self._libbpf.btf__name_by_offset(self._btf, name).decode()] = offset
            else:
                inner = self._members(self._libbpf.btf__resolve_type(self._btf, member_type))
                found |= {member: offset + within for member, within in inner.items()}
        return found
