/* Stand-in: bcc's helpers refuse to compile without this. */
#define CONFIG_BPF_SYSCALL 1
