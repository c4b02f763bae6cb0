/* SPDX-License-Identifier: MIT OR GPL-2.0-only */

#define VARIABLE_COUNT 1024
#define ENVIRONMENT_BYTES 262144
#define COMPONENT_BYTES 256

struct workspace {
    struct exec_record record;
    /* In map memory, so that the verifier does not follow every value they might take. */
    volatile u32 used;
    volatile u32 variable_count;
    char pointers[VARIABLE_COUNT * 8];
    char environment[ENVIRONMENT_BYTES + VARIABLE_BYTES];
};

struct variable_key {
    u32 bits;
    char text[VARIABLE_NAME_BYTES];
};

/* Says which four-byte openings are worth a look in `variables`. */
struct sieve {
    char wanted[1 << SIEVE_BITS];
};

/* One for each CPU: a per-CPU map's values stop at 32 KB. */
BPF_ARRAY(workspaces, struct workspace, CPU_COUNT);
BPF_ARRAY(sieves, struct sieve, 1);
/* "NAME=" to flags. No other variable leaves the kernel. */
BPF_LPM_TRIE(variables, struct variable_key, u32, 256);

static __always_inline void append_string(struct workspace *space, char *string, u32 limit)
{
    u32 used = space->used;
    if (used >= TEXT_BYTES)
        return;
    long length = bpf_probe_read_kernel_str(space->record.text + used, limit, string);
    if (length > 0)
        space->used = used + length;
}

static __always_inline void append_argv(struct workspace *space, char *mm, u64 limit)
{
    char *start = POINTER(mm, mm_struct, arg_start);
    u64 length = POINTER(mm, mm_struct, arg_end) - start;
    if (length > limit) {
        length = limit;
        space->record.header.flags |= FLAG_ARGV_CUT;
    }
    space->used = length;
    length = space->used;
    if (length > GIT_ARGV_BYTES || bpf_probe_read_user(space->record.text, length, start))
        space->used = 0;
}

/* Walks up to the task's own root, so a container's paths read as they do inside it. */
static __always_inline void append_path(struct workspace *space, char *path, char *root)
{
    char *root_dentry = POINTER(root, path, dentry), *root_mount = POINTER(root, path, mnt);
    char *dentry = POINTER(path, path, dentry), *vfsmount = POINTER(path, path, mnt);
    char *top = POINTER(vfsmount, vfsmount, mnt_root);
    u32 start = space->used;
#pragma nounroll
    for (u32 depth = 0; depth < PATH_DEPTH; depth++) {
        if (dentry == root_dentry && vfsmount == root_mount) {
            space->record.text[space->used++ & (TEXT_BYTES - 1)] = 0;
            return;
        }
        if (space->used - start > PATH_BYTES)
            return;
        if (dentry == top) {
            char *mount = vfsmount - OFFSET_mount_mnt;
            dentry = POINTER(mount, mount, mnt_mountpoint);
            vfsmount = AT(POINTER(mount, mount, mnt_parent), mount, mnt);
            top = POINTER(vfsmount, vfsmount, mnt_root);
        } else {
            append_string(space, POINTER(AT(dentry, dentry, d_name), qstr, name), COMPONENT_BYTES);
            dentry = POINTER(dentry, dentry, d_parent);
        }
    }
}

/* Two bulk copies, then no helper call for a variable that is not wanted. Following envp
 * rather than the text means that the tail of a long value cannot pass for a variable. */
static __always_inline void append_variables(struct workspace *space, char *mm, char *binprm)
{
    u32 zero = 0;
    struct sieve *sieve = sieves.lookup(&zero);
    char *start = POINTER(mm, mm_struct, env_start);
    char *envp = POINTER(mm, mm_struct, start_stack) + 8 * (NUMBER(binprm, linux_binprm, argc) + 2);
    u64 length = POINTER(mm, mm_struct, env_end) - start;
    u64 count = NUMBER(binprm, linux_binprm, envc);
    if (length > ENVIRONMENT_BYTES)
        length = ENVIRONMENT_BYTES;
    if (count > VARIABLE_COUNT)
        count = VARIABLE_COUNT;
    space->variable_count = count;
    if (!sieve || bpf_probe_read_user(space->pointers, count * 8, envp)
        || bpf_probe_read_user(space->environment, length, start))
        return;

#pragma nounroll
    for (u32 index = 0; index < VARIABLE_COUNT; index++) {
        if (index >= space->variable_count)
            break;
        u64 offset = ((u64 *)space->pointers)[index] - (u64)start;
        if (offset >= ENVIRONMENT_BYTES)
            break;
        char *variable = space->environment + offset;
        if (!sieve->wanted[(u32)(*(u32 *)variable * SIEVE_FACTOR) >> (32 - SIEVE_BITS)])
            continue;
        struct variable_key key;
        key.bits = VARIABLE_NAME_BYTES * 8;
        bpf_probe_read_kernel(key.text, sizeof(key.text), variable);
        u32 *flags = variables.lookup(&key);
        if (flags) {
            space->record.header.flags |= *flags;
            append_string(space, variable, VARIABLE_BYTES);
        }
    }
}

/* sched_process_exec fires only for an exec that succeeded, once the new image's argv and
 * environment are in place and before it has run an instruction. */
int on_exec(struct bpf_raw_tracepoint_args *ctx)
{
    char *task = (char *)ctx->args[0];
    u32 tid = visible_id(task), cpu = bpf_get_smp_processor_id();
    if (!tid)
        return 0;
    struct workspace *space = workspaces.lookup(&cpu);
    if (!space) {
        count_loss();
        return 0;
    }

    char name[NAME_BYTES];
    bpf_get_current_comm(name, sizeof(name));
    bool git = name[0] == 'g' && name[1] == 'i' && name[2] == 't';
    char *mm = POINTER(task, task_struct, mm), *fs = POINTER(task, task_struct, fs);
    struct exec_record *record = &space->record;
    record->header = (struct header){.kind = RECORD_EXEC, .flags = git ? FLAG_GIT : 0, .tid = tid};
    record->uid = bpf_get_current_uid_gid();

    append_argv(space, mm, git ? GIT_ARGV_BYTES : ARGV_BYTES);
    record->argv_end = space->used;
    append_path(space, AT(POINTER(mm, mm_struct, exe_file), file, f_path), AT(fs, fs_struct, root));
    record->exe_end = space->used;
    append_path(space, AT(fs, fs_struct, pwd), AT(fs, fs_struct, root));
    record->cwd_end = space->used;
    append_variables(space, mm, (char *)ctx->args[2]);

    u64 used = space->used;
    if (used > sizeof(record->text))
        used = sizeof(record->text);
    send(&record->header, __builtin_offsetof(struct exec_record, text) + used);
    return 0;
}
