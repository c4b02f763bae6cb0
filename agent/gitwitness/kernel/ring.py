"""The BPF ring buffer, read in place.

libbpf's consumer stops at the first record that another CPU is still writing, so it cannot promise
"everything up to now". It would also cost a ctypes callback for each record.
"""

import mmap
import os
import struct

BUSY, DISCARDED = 1 << 31, 1 << 30
HEADER_BYTES = 8
LENGTH = struct.Struct("I")


class Ring:
    def __init__(self, fd: int, size: int) -> None:
        self.fd = fd
        self._mask = size - 1
        self._consumer = memoryview(mmap.mmap(fd, mmap.PAGESIZE)).cast("Q")
        # The kernel maps the data twice in a row, so a record never wraps.
        self._data = mmap.mmap(fd, mmap.PAGESIZE + 2 * size, prot=mmap.PROT_READ, offset=mmap.PAGESIZE)
        self._producer = memoryview(self._data).cast("Q")

    def drain(self) -> list[bytes]:
        """Every record that had been started when this was called."""
        position, end = self._consumer[0], self._producer[0]
        data, mask, read_length = self._data, self._mask, LENGTH.unpack_from
        first = mmap.PAGESIZE + HEADER_BYTES
        records = []
        while position < end:
            start = first + (position & mask)
            (length,) = read_length(data, start - HEADER_BYTES)
            if length & BUSY:
                os.sched_yield()
                continue
            if length & DISCARDED:
                length ^= DISCARDED
            else:
                records.append(data[start : start + length])
            position += (length + HEADER_BYTES + 7) & ~7
        self._consumer[0] = position
        return records
