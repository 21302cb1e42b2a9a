#include "runtime/system/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The `index`th number in a group's file. Anything else, such as "max", gives 0. */
static double read_number(const char *group, const char *name, int index)
{
    char path[PATH_MAX + 32], line[64] = "";
    snprintf(path, sizeof path, "%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    long long number = 0;
    for (int i = 0; rest && i <= index; i++)
        number = strtoll(rest, &rest, 10);
    return (double)number;
}

static double own_quota(const char *group, bool unified)
{
    const double time = read_number(group, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    const double period = read_number(group, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
    return time > 0 && period > 0 ? fmax(1, floor(time / period)) : INT_MAX;
}

/* A container may see only the last groups of the path, at the mount itself: the walk ends there.
 */
static double inherited_quota(const char *root, const char *folder, bool unified)
{
    double cpus = INT_MAX;
    for (int length = (int)strcspn(folder, "\n"); length >= 0; length--) {
        char group[PATH_MAX];
        if (folder[length] && !strchr("/\n", folder[length]))
            continue;
        snprintf(group, sizeof group, "%s%s%.*s", root, unified ? "" : "/cpu", length, folder);
        cpus = fmin(cpus, own_quota(group, unified));
    }
    return cpus;
}

static bool names_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

/* A line is "number:controllers:folder", with no controllers in version 2. */
int cgroup_cpu_quota(const char *root, const char *membership)
{
    double cpus = INT_MAX;
    FILE *file = fopen(membership, "re");
    if (!file)
        return INT_MAX;
    for (char line[PATH_MAX], *folder; (folder = fgets(line, sizeof line, file));) {
        strsep(&folder, ":");
        char *controllers = strsep(&folder, ":");
        if (folder && (!*controllers || names_cpu(controllers)))
            cpus = fmin(cpus, inherited_quota(root, folder, !*controllers));
    }
    fclose(file);
    return (int)cpus;
}
