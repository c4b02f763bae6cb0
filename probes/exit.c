/* SPDX-License-Identifier: MIT OR GPL-2.0-only */

/* sched_process_exit fires once for every thread. Its second argument is missing on Linux 6.1. */
int on_exit(struct bpf_raw_tracepoint_args *ctx)
{
    char *task = (char *)ctx->args[0];
    struct exit_record record = {.header = {.kind = RECORD_EXIT, .tid = visible_id(task)}};
    if (!record.header.tid)
        return 0;

    bpf_get_current_comm(record.name, sizeof(record.name));
    send(&record.header, sizeof(record));
    return 0;
}
