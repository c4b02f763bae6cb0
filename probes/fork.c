/* SPDX-License-Identifier: MIT OR GPL-2.0-only */

/* task_newtask rather than sched_process_fork: it also fires for io_uring's workers,
 * which write on their maker's behalf. The maker is the current task, even under CLONE_PARENT. */
int on_fork(struct bpf_raw_tracepoint_args *ctx)
{
    char *child = (char *)ctx->args[0];
    struct fork_record record = {.header = {.kind = RECORD_FORK, .tid = visible_id(child)}};
    if (!record.header.tid)
        return 0;

    char *pid = POINTER(child, task_struct, thread_pid);
    record.pid = visible_id(POINTER(child, task_struct, group_leader));
    record.parent_tid = visible_id((char *)bpf_get_current_task());
    record.inner_tid = NUMBER(upid_at(pid, NUMBER(pid, pid, level)), upid, nr);
    record.uid = bpf_get_current_uid_gid();
    bpf_get_current_comm(record.parent_name, sizeof(record.parent_name));
    send(&record.header, sizeof(record));
    return 0;
}
