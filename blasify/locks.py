"""Locks that a forked child does not inherit in the hands of a thread that it lacks."""

import os
import threading


def fork_safe() -> "threading.RLock":
    """A fork waits for it, so the child finds what it guards whole. It lasts as long as the
    process. A lock that is held while another is taken must be made after that one."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)
    return lock


# For the few steps that change a cache's table.
TABLES = fork_safe()
