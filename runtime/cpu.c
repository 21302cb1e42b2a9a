#include "runtime/cpu.h"

#include <hwloc.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/system/features.h"
#include "runtime/system/system.h"

bool cpu_runs(const jit_target *target)
{
    char name[32];
    int used;
    for (const char *rest = target->features; sscanf(rest, "%31s%n", name, &used) == 1;
         rest += used)
        if (!feature_usable(name))
            return false;
    return true;
}

void cpu_relax(void)
{
#if defined __x86_64__
    __builtin_ia32_pause();
#elif defined __aarch64__
    __asm__ volatile("isb"); /* "yield" takes no time on most cores */
#endif
}

static bsk_status refuse_cap(const char *cap)
{
    char names[256] = "";
    for (const jit_target *const *target = target_list; *target; target++)
        if (target_is_native(*target))
            snprintf(names + strlen(names), sizeof names - strlen(names), " %s", (*target)->name);
    return FAIL(BSK_INVALID, "BESPOKE_ISA is '%s'; on this kind of CPU it can be one of:%s", cap,
                names);
}

bsk_status cpu_choose_target(const char *cap, bool (*runs)(const jit_target *target),
                             const jit_target **chosen)
{
    const jit_target *const *target = target_list;
    char name[32], more;
    const int words = cap ? sscanf(cap, "%31s %c", name, &more) : 0;
    if (words > 0) {
        const jit_target *highest = words == 1 ? target_find(name) : NULL;
        if (!highest || !target_is_native(highest))
            return refuse_cap(cap);
        while (*target != highest)
            target++;
    }
    while (!runs(*target)) /* the last one runs anywhere */
        target++;
    *chosen = *target;
    return BSK_OK;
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
    return (int)fmax(1, fmin(fmin(cores, system_cpu_quota()), BSK_MAX_THREADS));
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
    *cpu = (cpu_info){0};
    const bsk_status status =
        cpu_choose_target(system_variable("BESPOKE_ISA"), cpu_runs, &cpu->target);
    if (status)
        return status;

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
