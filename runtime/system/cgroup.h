/* Linux's control groups, versions 1 and 2. */
#pragma once

/* Whole CPUs that the groups in `membership`, a file like /proc/self/cgroup, and the groups above
 * them allow; or INT_MAX. `root` is where they are mounted. */
int cgroup_cpu_quota(const char *root, const char *membership);
