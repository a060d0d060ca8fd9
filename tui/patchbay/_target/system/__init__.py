"""The operating system: reads, durable writes, child processes, signals and threads."""
