/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Maps and helpers for every probe. bcc rewrites only its main file, so the loader joins
 * the .c files into one. It also passes each OFFSET_struct_member, read from BTF. */
#include "records.h"

#define PID_NAMESPACE_DEPTH 8

#define AT(base, type, member) ((char *)(base) + OFFSET_##type##_##member)
#define POINTER(base, type, member) read_pointer(AT(base, type, member))
#define NUMBER(base, type, member) read_number(AT(base, type, member))

BPF_RINGBUF_OUTPUT(records, RING_PAGES);
BPF_ARRAY(lost, u64, 1);
BPF_PERCPU_ARRAY(sent_bytes, u64, 1);

static __always_inline char *read_pointer(char *address)
{
    char *value = NULL;
    bpf_probe_read_kernel(&value, sizeof(value), address);
    return value;
}

static __always_inline u32 read_number(char *address)
{
    u32 value = 0;
    bpf_probe_read_kernel(&value, sizeof(value), address);
    return value;
}

static __always_inline char *upid_at(char *pid, u32 level)
{
    return AT(pid, pid, numbers) + level * SIZE_upid;
}

/* A task's id in the agent's pid namespace, or 0 if it lives outside. */
static __always_inline u32 visible_id(char *task)
{
    char *pid = POINTER(task, task_struct, thread_pid);
    /* Linux 6.1 cannot verify this loop unless the bound is constant and the level opaque. */
    volatile u32 deepest = NUMBER(pid, pid, level);
    for (u32 level = 0; level < PID_NAMESPACE_DEPTH; level++) {
        char *upid = upid_at(pid, level);
        char *common = AT(POINTER(upid, upid, ns), pid_namespace, ns);
        if (NUMBER(common, ns_common, inum) == AGENT_PID_NAMESPACE)
            return NUMBER(upid, upid, nr);
        if (level >= deepest)
            break;
    }
    return 0;
}

static __always_inline void count_loss(void)
{
    lost.atomic_increment(0);
}

/* Waking the agent costs ten times what a record does, so wait for a pile. */
static __always_inline void send(struct header *record, u64 size)
{
    u32 zero = 0;
    u64 *sent = sent_bytes.lookup(&zero);
    bool wake = sent && (*sent += size) > WAKE_BYTES;
    if (wake)
        *sent = 0;
    record->time = bpf_ktime_get_ns();
    if (records.ringbuf_output(record, size, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
        count_loss();
}
