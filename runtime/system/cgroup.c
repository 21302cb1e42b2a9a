#include "runtime/system/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What one group allows, or infinity. */
typedef double group_limit(const char *group, bool unified);

/* The `index`th number after `prefix`, on the first line that starts so. Anything else, such as
 * "max", gives 0. */
static double read_number(const char *folder, const char *name, const char *prefix, int index)
{
    char path[PATH_MAX + 32], line[128], *rest = NULL;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    while (!rest && fgets(line, sizeof line, file))
        rest = strncmp(line, prefix, strlen(prefix)) ? NULL : line + strlen(prefix);
    fclose(file);
    long long number = 0;
    for (int i = 0; rest && i <= index; i++)
        number = strtoll(rest, &rest, 10);
    return (double)number;
}

static double cpus_allowed(const char *group, bool unified)
{
    const double time = read_number(group, unified ? "cpu.max" : "cpu.cfs_quota_us", "", 0);
    const double period =
        read_number(group, unified ? "cpu.max" : "cpu.cfs_period_us", "", unified);
    return time > 0 && period > 0 ? fmax(1, floor(time / period)) : HUGE_VAL;
}

/* Pages of files count as free, since they can be dropped. */
static double bytes_left(const char *group, bool unified)
{
    const double limit =
        read_number(group, unified ? "memory.max" : "memory.limit_in_bytes", "", 0);
    const double used = read_number(group, "memory.stat", unified ? "anon " : "total_rss ", 0);
    return limit > 0 ? fmax(limit - used, 0) : HUGE_VAL;
}

/* A container may see only the last groups of the path, at the mount itself: the walk ends there.
 * `mount` is empty in version 2. */
static double inherited(group_limit *limit, const char *root, const char *mount, const char *folder)
{
    double least = HUGE_VAL;
    for (int length = (int)strcspn(folder, "\n"); length >= 0; length--) {
        char group[PATH_MAX];
        if (folder[length] && !strchr("/\n", folder[length]))
            continue;
        snprintf(group, sizeof group, "%s/%s%.*s", root, mount, length, folder);
        least = fmin(least, limit(group, !*mount));
    }
    return least;
}

static bool names(char *controllers, const char *wanted)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, wanted) == 0)
            return true;
    return false;
}

/* A line is "number:controllers:folder", with no controllers in version 2. */
static double tightest(group_limit *limit, const char *controller, const char *root,
                       const char *membership)
{
    double least = HUGE_VAL;
    FILE *file = fopen(membership, "re");
    if (!file)
        return least;
    for (char line[PATH_MAX], *folder; (folder = fgets(line, sizeof line, file));) {
        strsep(&folder, ":");
        char *controllers = strsep(&folder, ":");
        if (folder && (!*controllers || names(controllers, controller)))
            least = fmin(least, inherited(limit, root, *controllers ? controller : "", folder));
    }
    fclose(file);
    return least;
}

int cgroup_cpu_quota(const char *root, const char *membership)
{
    return (int)fmin(tightest(cpus_allowed, "cpu", root, membership), INT_MAX);
}

int64_t cgroup_free_memory(const char *root, const char *membership, const char *proc)
{
    const double machine = 1024 * read_number(proc, "meminfo", "MemAvailable:", 0);
    const double least =
        fmin(tightest(bytes_left, "memory", root, membership), machine > 0 ? machine : HUGE_VAL);
    return least < 0x1p62 ? (int64_t)least : INT64_MAX;
}
