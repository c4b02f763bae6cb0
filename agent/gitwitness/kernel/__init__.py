"""The probes, fanotify and namespaces: the only code that uses ctypes or bcc."""
