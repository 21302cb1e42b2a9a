#include "runtime/shares.h"

#include "templates/integers.h"

static int64_t part_start(const work_shares *shares, int part)
{
    return shares->items * part / shares->parts;
}

/* A thread that is `slowness` times slower than the others still ends its share in time. */
void shares_start(work_shares *shares, int64_t items, int64_t fewest, int64_t most, int threads,
                  bool spread)
{
    const machine_topology *machine = topology();
    const int nodes = spread && threads >= machine->nodes ? machine->nodes : 1;
    const bool in_order = (most && most == fewest) || items < 2 * fewest;
    const int parts = in_order ? nodes : (int)min_i64(threads, MAX_NODES) / nodes * nodes;
    const int slowness = machine->unequal_cores ? 4 : 2;
    shares->items = items;
    shares->fewest = fewest;
    shares->most = most ? most : INT64_MAX;
    shares->divisor = ceil_div((int64_t)slowness * (threads - 1), parts) + 1;
    shares->parts = parts;
    shares->parts_a_node = parts / nodes;
    for (int part = 0; part < parts; part++)
        atomic_init(&shares->part[part].next, part_start(shares, part));
}

static bool take_from(work_shares *shares, int part, int64_t *first, int64_t *end)
{
    const int64_t limit = part_start(shares, part + 1);
    for (int_fast64_t next = shares->part[part].next; next < limit;) {
        const int64_t even = ceil_div(limit - next, shares->divisor);
        const int64_t size = max_i64(even, shares->fewest), left = limit - next;
        *first = next;
        *end = next + min_i64(left - size < shares->fewest ? left : size, shares->most);
        if (atomic_compare_exchange_weak(&shares->part[part].next, &next, *end))
            return true;
    }
    return false;
}

bool shares_take(work_shares *shares, int thread, int64_t *first, int64_t *end)
{
    const int near = shares->parts_a_node;
    const int home = (shares->parts > near ? topology_current_node() * near : 0) + thread % near;
    for (int i = 0; i < shares->parts; i++)
        if (take_from(shares, (home + i) % shares->parts, first, end))
            return true;
    return false;
}
