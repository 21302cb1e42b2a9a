/* The machine's cores, caches and memory nodes. They are read once for the process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_NODES = 8 };

typedef struct {
    bool known;
    char model[128];
    int64_t last_cache_bytes;
    bool unequal_cores; /* performance and efficiency ones */
    /* The memory nodes of the cores that the process could use at first. 1 if there are more than
     * MAX_NODES, or if the user has chosen a memory policy. */
    int nodes;
} machine_topology;

const machine_topology *topology(void);
/* Physical cores in the process's affinity mask now. */
int topology_usable_cores(void);
/* From 0 to nodes - 1: where the calling thread runs now. */
int topology_current_node(void);
/* Asks that each node in turn hold an equal part of a block that has not been written yet. The
 * block must lie in a mapping of whole huge pages; it decides for those that start inside it. */
void topology_spread(void *bytes, size_t size);
/* The offset at which a node's part starts: the nearest edge of a huge page. */
size_t topology_part_start(uintptr_t address, size_t size, int node, int count);
