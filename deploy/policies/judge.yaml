# Runs a submission: no network, no processes of its own, and tight limits.
name: judge
syscalls:
  # Threads (CLONE_THREAD) are fine. clone3 has its flags in memory, so libc is sent to clone.
  - {names: [clone], action: allow, args: [{index: 0, mask: 0x10000, value: 0x10000}]}
  - {names: [clone3], action: errno, errno: ENOSYS}
  - {names: ["@process", "@exec"], action: errno, errno: EPERM}
limits: {memory: 256MiB, cpus: 1, cpu_time: 2s, timeout: 10s, tasks: 64, output: 8MiB, written: 32MiB}
