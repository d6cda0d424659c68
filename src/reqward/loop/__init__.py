"""The one closed loop: a task's program, the kernel that runs it, and its scenarios."""
