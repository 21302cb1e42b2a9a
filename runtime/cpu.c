#include "runtime/cpu.h"

#include <hwloc.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __x86_64__
#include <cpuid.h>

bool cpu_runs(const jit_target *target)
{
    unsigned a, b, c, d;
    /* The builtin also asks whether the operating system saves the wide registers. */
    return target == &target_portable ||
           (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
            __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C);
}

void cpu_relax(void)
{
    __builtin_ia32_pause();
}
#else
bool cpu_runs(const jit_target *target)
{
    return target == &target_portable;
}

void cpu_relax(void)
{
}
#endif

static bool read_line(const char *path, const char *prefix, char *line, int size)
{
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(line, size, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    if (file)
        fclose(file);
    return found;
}

int cpu_quota(const char *root, const char *folder)
{
    double cpus = INT_MAX;
    for (int length = (int)strcspn(folder, "\n"); length >= 0; length--) {
        char path[PATH_MAX], line[64], *rest;
        if (folder[length] && !strchr("/\n", folder[length]))
            continue;
        snprintf(path, sizeof path, "%s%.*s/cpu.max", root, length, folder);
        const double quota = read_line(path, "", line, sizeof line) ? strtod(line, &rest) : 0;
        if (quota > 0) /* else "max" */
            cpus = fmin(cpus, fmax(1, floor(quota / strtod(rest, NULL))));
    }
    return (int)cpus;
}

static int usable_cores(hwloc_topology_t topology)
{
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc_full();
    hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_PROCESS);
    int cores = 0;
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_covering_cpuset_by_type(
                                       topology, allowed, HWLOC_OBJ_CORE, core));)
        cores++;
    hwloc_bitmap_free(allowed);
    char line[PATH_MAX];
    const int quota = read_line("/proc/self/cgroup", "0::", line, sizeof line)
                          ? cpu_quota("/sys/fs/cgroup", line + 3)
                          : INT_MAX;
    return (int)fmax(1, fmin(fmin(cores, quota), BSK_MAX_THREADS));
}

/* Virtual machines often give one name to several generations, so the numbers go with it. */
static void name_model(hwloc_topology_t topology, cpu_info *cpu)
{
    static const char *const parts[][2] = {{"CPUModel", ""},
                                           {"CPUFamilyNumber", ", family "},
                                           {"CPUModelNumber", " model "},
                                           {"CPUImplementer", " implementer "},
                                           {"CPUPart", " part "}};
    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    for (size_t i = 0; package && i < sizeof parts / sizeof *parts; i++) {
        const char *value = hwloc_obj_get_info_by_name(package, parts[i][0]);
        const size_t used = strlen(cpu->model);
        if (value)
            snprintf(cpu->model + used, sizeof cpu->model - used, "%s%s", parts[i][1], value);
    }
}

static int64_t last_cache_bytes(hwloc_topology_t topology)
{
    int64_t bytes = 0;
    for (hwloc_obj_type_t level = HWLOC_OBJ_L3CACHE; level >= HWLOC_OBJ_L2CACHE && !bytes; level--)
        for (hwloc_obj_t cache = NULL;
             (cache = hwloc_get_next_obj_by_type(topology, level, cache));)
            bytes += (int64_t)cache->attr->cache.size;
    return bytes;
}

bsk_status cpu_detect(cpu_info *cpu)
{
    *cpu = (cpu_info){.target = cpu_runs(&target_avx2) ? &target_avx2 : &target_portable};
    const char *wanted = getenv("BESPOKE_ISA");
    if (wanted && *wanted && !(cpu->target = target_find(wanted)))
        return FAIL(BSK_INVALID, "BESPOKE_ISA is '%s', not avx2 or portable", wanted);
    if (!cpu_runs(cpu->target))
        return FAIL(BSK_UNSUPPORTED, "BESPOKE_ISA is '%s', which this CPU cannot run",
                    cpu->target->name);

    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return OUT_OF_MEMORY();
    /* The x86 component would move the app's thread to every core in turn. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    const bool loaded = hwloc_topology_load(topology) == 0;
    if (loaded) {
        name_model(topology, cpu);
        cpu->cores = usable_cores(topology);
        cpu->last_cache_bytes = last_cache_bytes(topology);
    }
    hwloc_topology_destroy(topology);
    return loaded ? BSK_OK : FAIL(BSK_UNSUPPORTED, "hwloc cannot read this machine's topology");
}
