"""`memlane bench ipc`: one call between two processes, from 64 B to 500 MB."""
