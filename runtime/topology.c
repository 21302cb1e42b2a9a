#include "runtime/topology.h"

#include <hwloc.h>
#include <pthread.h>
#include <stdio.h>

#include "runtime/system/system.h"

enum { HUGE_PAGE = 2 << 20 };

static hwloc_topology_t tree;
static machine_topology machine = {.nodes = 1};
static hwloc_obj_t nodes[MAX_NODES];

/* Virtual machines often give one name to several generations, so the numbers go with it. */
static void name_model(void)
{
    static const char *const parts[][2] = {{"CPUModel", ""},
                                           {"CPUFamilyNumber", ", family "},
                                           {"CPUModelNumber", " model "},
                                           {"CPUImplementer", " implementer "},
                                           {"CPUPart", " part "}};
    hwloc_obj_t package = hwloc_get_obj_by_type(tree, HWLOC_OBJ_PACKAGE, 0);
    for (size_t i = 0; package && i < sizeof parts / sizeof *parts; i++) {
        const char *value = hwloc_obj_get_info_by_name(package, parts[i][0]);
        const size_t used = strlen(machine.model);
        if (value)
            snprintf(machine.model + used, sizeof machine.model - used, "%s%s",
                     parts[i][1] + (!used && parts[i][1][0] == ' '), value);
    }
}

static int64_t last_cache_bytes(void)
{
    int64_t bytes = 0;
    for (hwloc_obj_type_t level = HWLOC_OBJ_L3CACHE; level >= HWLOC_OBJ_L2CACHE && !bytes; level--)
        for (hwloc_obj_t cache = NULL; (cache = hwloc_get_next_obj_by_type(tree, level, cache));)
            bytes += (int64_t)cache->attr->cache.size;
    return bytes;
}

/* For the caller to free. */
static hwloc_bitmap_t allowed_cpus(void)
{
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc_full();
    hwloc_get_cpubind(tree, allowed, HWLOC_CPUBIND_PROCESS);
    return allowed;
}

static bool has_memory_policy(void)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    hwloc_membind_policy_t policy;
    const bool chosen = hwloc_get_membind(tree, set, &policy, HWLOC_MEMBIND_BYNODESET) == 0 &&
                        (policy == HWLOC_MEMBIND_BIND || policy == HWLOC_MEMBIND_INTERLEAVE);
    hwloc_bitmap_free(set);
    return chosen;
}

/* Each core counts for its first node only, which leaves out slower memory beside it. */
static int find_nodes(void)
{
    hwloc_bitmap_t left = allowed_cpus();
    int count = 0;
    for (hwloc_obj_t node = NULL;
         (node = hwloc_get_next_obj_by_type(tree, HWLOC_OBJ_NUMANODE, node));) {
        if (hwloc_bitmap_intersects(left, node->cpuset) && count++ < MAX_NODES)
            nodes[count - 1] = node;
        hwloc_bitmap_andnot(left, left, node->cpuset);
    }
    hwloc_bitmap_free(left);
    return count < 2 || count > MAX_NODES || has_memory_policy() ? 1 : count;
}

static void read_topology(void)
{
    if (hwloc_topology_init(&tree) != 0)
        return;
    /* The x86 component would move the app's thread to every core in turn. */
    hwloc_topology_set_components(tree, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    if (!(machine.known = hwloc_topology_load(tree) == 0))
        return;
    name_model();
    machine.last_cache_bytes = last_cache_bytes();
    machine.unequal_cores = hwloc_cpukinds_get_nr(tree, 0) > 1;
    machine.nodes = find_nodes();
}

const machine_topology *topology(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_topology);
    return &machine;
}

int topology_usable_cores(void)
{
    if (!topology()->known)
        return 1;
    hwloc_bitmap_t allowed = allowed_cpus();
    const hwloc_obj_type_t type =
        hwloc_get_nbobjs_by_type(tree, HWLOC_OBJ_CORE) > 0 ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
    int cores = 0;
    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_covering_cpuset_by_type(tree, allowed, type, core));)
        cores++;
    hwloc_bitmap_free(allowed);
    return cores;
}

int topology_current_node(void)
{
    int node = topology()->nodes - 1;
    const unsigned cpu = node ? (unsigned)system_current_cpu() : 0;
    while (node > 0 && !hwloc_bitmap_isset(nodes[node]->cpuset, cpu))
        node--;
    return node;
}

size_t topology_part_start(uintptr_t address, size_t size, int node, int count)
{
    const uintptr_t first = (address + HUGE_PAGE - 1) / HUGE_PAGE,
                    last = (address + size + HUGE_PAGE - 1) / HUGE_PAGE;
    const uintptr_t nearest =
        (address + size / (size_t)count * (size_t)node + HUGE_PAGE / 2) / HUGE_PAGE;
    return (node == count                  ? last
            : node == 0 || nearest < first ? first
                                           : nearest) *
               HUGE_PAGE -
           address;
}

/* The binding is not strict: a node that is full passes pages on. */
void topology_spread(void *bytes, size_t size)
{
    const int count = topology()->nodes;
    for (int node = 0; node < count && count > 1; node++) {
        const size_t start = topology_part_start((uintptr_t)bytes, size, node, count),
                     end = topology_part_start((uintptr_t)bytes, size, node + 1, count);
        hwloc_set_area_membind(tree, (char *)bytes + start, end - start, nodes[node]->nodeset,
                               HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET);
    }
}
