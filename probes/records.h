/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the probes send. kernel/records.py decodes it, and a test holds the two together. */
#pragma once

#define RECORD_FORK 1
#define RECORD_EXEC 2
#define RECORD_EXIT 3

/* An exec's flags. The low bits are those that the loader gave its variables. */
#define FLAG_LABELLED 1
#define FLAG_GIT 0x100
#define FLAG_ARGV_CUT 0x200

#define NAME_BYTES 16
#define ARGV_BYTES 4096
/* git's verdict can hang on its last argument, so it gets more room. */
#define GIT_ARGV_BYTES 32768
#define PATH_BYTES 4096
#define PATH_DEPTH 64
#define VARIABLE_BYTES 4096
#define VARIABLE_NAME_BYTES 60
#define TEXT_BYTES 65536

/* Ids are as the agent's pid namespace sees them, which is how fanotify reports them. */
struct header {
    u16 kind;
    u16 flags;
    u32 tid;
    u64 time;
};

struct fork_record {
    struct header header;
    u32 pid;
    u32 parent_tid;
    u32 inner_tid; /* in the task's own pid namespace */
    u32 uid;
    char parent_name[NAME_BYTES];
};

/* `text` holds argv, the program's path, the cwd and the variables, back to back.
 * Each is a run of NUL-ended strings. Paths run from leaf to root, and end in an
 * empty string if the walk reached the root. */
struct exec_record {
    struct header header;
    u32 uid;
    u32 argv_end;
    u32 exe_end;
    u32 cwd_end;
    char text[TEXT_BYTES + VARIABLE_BYTES];
};

struct exit_record {
    struct header header;
    char name[NAME_BYTES];
};
