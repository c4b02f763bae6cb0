"""fanotify marks and events. Files are known by handle: a file system id, then the file's own bytes."""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct
import termios
import threading

from gitwitness.kernel.libc import checked, libc
from gitwitness.model.errors import CannotWatch, NoPrivilege, UnsupportedKernel

FAN_MODIFY, FAN_ATTRIB, FAN_CLOSE_WRITE, FAN_OPEN = 0x2, 0x4, 0x8, 0x20
FAN_CREATE, FAN_DELETE, FAN_DELETE_SELF, FAN_MOVE_SELF = 0x100, 0x200, 0x400, 0x800
FAN_Q_OVERFLOW, FAN_EVENT_ON_CHILD, FAN_RENAME, FAN_ONDIR = 0x4000, 0x08000000, 0x10000000, 0x40000000
FAN_CLOEXEC, FAN_NONBLOCK, FAN_UNLIMITED_QUEUE, FAN_UNLIMITED_MARKS = 0x1, 0x2, 0x10, 0x20
FAN_REPORT_TID, FAN_REPORT_DFID_NAME_TARGET = 0x100, 0x1E00
FAN_MARK_ADD, FAN_MARK_DONT_FOLLOW = 0x1, 0x4
INFO_FID, INFO_NEW_DFID_NAME = 1, 12
AT_HANDLE_FID, AT_EMPTY_PATH, MAX_HANDLE_SZ = 0x200, 0x1000, 128

METADATA = struct.Struct("IBBHQii")  # length, version, reserved, own length, mask, fd, tid
INFO = struct.Struct("BxH8xI")  # type, length, (file system id), handle length
READ_BYTES = 256 << 10

libc.fanotify_mark.argtypes = (ctypes.c_int, ctypes.c_uint, ctypes.c_uint64, ctypes.c_int, ctypes.c_char_p)

Entry = tuple[bytes, bytes]  # a directory's handle, and a name in it
# The mask, the thread, where it happened, where a rename went, and the file's own handle.
Event = tuple[int, int, Entry | None, Entry | None, bytes | None]


def file_handle(directory: int, name: str = "") -> bytes:
    """The handle that events carry for `name` in this directory, or for the directory itself."""
    buffer = ctypes.create_string_buffer(struct.pack("I", MAX_HANDLE_SZ), 8 + MAX_HANDLE_SZ)
    arguments = directory, os.fsencode(name), buffer, ctypes.byref(ctypes.c_int())
    # overlayfs needs AT_HANDLE_FID, which kernels before 6.5 refuse.
    if libc.name_to_handle_at(*arguments, AT_EMPTY_PATH | AT_HANDLE_FID) < 0:
        checked(libc.name_to_handle_at(*arguments, AT_EMPTY_PATH), name)
    (length,) = struct.unpack_from("I", buffer)
    return struct.pack("Q", os.fstatvfs(directory).f_fsid) + buffer.raw[: 8 + length]


def decode(data: bytes, events: list[Event]) -> None:
    position, end = 0, len(data)
    read_metadata, read_info = METADATA.unpack_from, INFO.unpack_from
    while position < end:
        length, _, _, own_length, mask, _, tid = read_metadata(data, position)
        info = position + own_length
        position += length
        entry = destination = handle = None
        while info < position:
            kind, info_length, handle_length = read_info(data, info)
            name = info + 20 + handle_length
            if kind == INFO_FID:
                handle = data[info + 4 : name]
            elif kind == INFO_NEW_DFID_NAME:
                destination = data[info + 4 : name], data[name : data.index(0, name)]
            else:
                entry = data[info + 4 : name], data[name : data.index(0, name)]
            info += info_length
        events.append((mask, tid, entry, destination, handle))


class Group:
    """One queue of events, or several where btrfs refuses to let subvolumes share one."""

    def __init__(self, bounded: bool) -> None:
        self._flags = FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_TID | FAN_REPORT_DFID_NAME_TARGET | FAN_UNLIMITED_MARKS
        self._flags |= 0 if bounded else FAN_UNLIMITED_QUEUE
        self._queues: list[int] = []
        self.readiness = select.epoll()  # says that events wait, without giving them away
        self._add_queue()
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._wakeup_lock = threading.Lock()
        self._waiting = select.poll()
        for fd in (self.readiness.fileno(), self._wakeup):
            self._waiting.register(fd, select.POLLIN)

    def _add_queue(self) -> None:
        try:
            queue = checked(libc.fanotify_init(self._flags, os.O_RDONLY))
        except PermissionError:
            raise NoPrivilege("fanotify needs CAP_SYS_ADMIN") from None
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOSYS):
                raise UnsupportedKernel("this kernel's fanotify cannot report renames and their targets") from None
            remedy = "Raise `sysctl fs.fanotify.max_user_groups` and the limit on open files."
            raise CannotWatch(f"no fanotify group is left: {error.strerror}", remedy) from None
        self._queues.append(queue)
        self.readiness.register(queue, select.EPOLLIN)

    def mark(self, directory: int, name: str, mask: int) -> None:
        arguments = FAN_MARK_ADD | FAN_MARK_DONT_FOLLOW, mask, directory, os.fsencode(name)
        for queue in self._queues:
            result = libc.fanotify_mark(queue, *arguments)
            if result == 0 or ctypes.get_errno() != errno.EXDEV:
                checked(result, name)
                return
        self._add_queue()
        try:
            checked(libc.fanotify_mark(self._queues[-1], *arguments), name)
        except OSError:
            os.close(self._queues.pop())
            raise

    def pending(self) -> bool:
        # Not through `readiness`: an epoll that does not wait can miss an event while an adapter is polling it too.
        queues = select.poll()
        for queue in list(self._queues):
            queues.register(queue, select.POLLIN)
        return bool(queues.poll(0))

    def wait(self, seconds: float | None) -> None:
        """For an event, or for `wake`."""
        self._waiting.poll(None if seconds is None else seconds * 1000)
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._wakeup)

    def wake(self) -> None:
        with self._wakeup_lock:
            if self._wakeup >= 0:
                os.eventfd_write(self._wakeup, 1)

    def drain(self) -> list[Event]:
        """At least every event that is queued now. It returns even under a flood."""
        events: list[Event] = []
        for queue in self._queues:
            # Some kernels count each event whole and some only its metadata, so this is an upper bound.
            (queued,) = struct.unpack("i", fcntl.ioctl(queue, termios.FIONREAD, bytes(4)))
            enough = len(events) + queued // METADATA.size
            while len(events) < enough:
                try:
                    data = os.read(queue, READ_BYTES)
                except BlockingIOError:
                    break
                decode(data, events)
                if len(data) < READ_BYTES - 1024:
                    break
        return events

    def close(self) -> None:
        self.readiness.close()
        with self._wakeup_lock:
            os.close(self._wakeup)
            self._wakeup = -1
        while self._queues:
            # Closing waits out a kernel grace period, which nobody needs to see.
            threading.Thread(target=os.close, args=(self._queues.pop(),), daemon=True).start()
