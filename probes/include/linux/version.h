/* Stand-in: the oldest kernel that has every fanotify feature the agent needs. */
#define KERNEL_VERSION(a, b, c) (((a) << 16) + ((b) << 8) + (c))
#define LINUX_VERSION_CODE KERNEL_VERSION(5, 17, 0)
