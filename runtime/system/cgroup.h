/* Linux's control groups, versions 1 and 2. */
#pragma once

#include <stdint.h>

/* Whole CPUs that the groups in `membership`, a file like /proc/self/cgroup, and the groups above
 * them allow; or INT_MAX. `root` is where they are mounted. */
int cgroup_cpu_quota(const char *root, const char *membership);
/* The bytes that those groups, and the file `meminfo` in `proc`, leave free; or INT64_MAX. */
int64_t cgroup_free_memory(const char *root, const char *membership, const char *proc);
