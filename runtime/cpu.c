#include "runtime/cpu.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/system/features.h"
#include "runtime/system/system.h"
#include "runtime/topology.h"

static bool has_features(const jit_target *target, bool (*usable)(const char *feature))
{
    char name[32];
    int used;
    for (const char *rest = target->features; sscanf(rest, "%31s%n", name, &used) == 1;
         rest += used)
        if (!usable(name))
            return false;
    return true;
}

bool cpu_runs(const jit_target *target)
{
    return has_features(target, feature_usable);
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

bsk_status cpu_choose_target(const char *cap, bool (*usable)(const char *feature),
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
    while (!has_features(*target, usable)) /* the last one runs anywhere */
        target++;
    *chosen = *target;
    return BSK_OK;
}

bsk_status cpu_detect(cpu_info *cpu)
{
    const machine_topology *machine = topology();
    if (!machine->known)
        return FAIL(BSK_UNSUPPORTED, "hwloc cannot read this machine's topology");
    const double cores = fmin(topology_usable_cores(), system_cpu_quota());
    *cpu = (cpu_info){.cores = (int)fmax(1, fmin(cores, BSK_MAX_THREADS)),
                      .last_cache_bytes = machine->last_cache_bytes};
    snprintf(cpu->model, sizeof cpu->model, "%s", machine->model);
    return cpu_choose_target(system_variable("BESPOKE_ISA"), feature_usable, &cpu->target);
}
