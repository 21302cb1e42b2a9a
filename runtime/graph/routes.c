/* A counting sort of tokens by expert. */
#include <string.h>

#include "runtime/graph/matmul_pass.h"

static int64_t slot_count(const matmul_pass *pass)
{
    return pass->tokens * pass->routes.used;
}

int64_t routed_jobs(const matmul_pass *pass)
{
    return min_i64(slot_count(pass),
                   pass->routes.experts + 1 + slot_count(pass) / pass->job_tokens);
}

int64_t routes_shared_bytes(const matmul_pass *pass)
{
    return pass->jobs * (int64_t)sizeof(matmul_job) + 4 * slot_count(pass);
}

int64_t routes_scratch_bytes(const matmul_pass *pass)
{
    return 4 * (pass->routes.experts + 1);
}

/* Counts each slot under its expert, and if `slots` is given, files it at that count. */
static void tally(const matmul_pass *pass, int32_t *counts, int32_t *slots, runner *r)
{
    const expert_routes *routes = &pass->routes;
    for (int64_t token = 0, slot = 0; token < pass->tokens; token++) {
        for (int64_t rank = 0; rank < routes->used; rank++, slot++) {
            int32_t expert;
            memcpy(&expert,
                   routes->choices + rank * routes->choice_strides[0] +
                       token * routes->choice_strides[1],
                   sizeof expert);
            if (expert < NO_EXPERT || expert >= routes->experts) {
                r->fault = 1;
                continue;
            }
            if (slots)
                slots[counts[expert]] = (int32_t)slot;
            counts[expert]++;
        }
    }
}

/* Unneeded jobs come first, so that shares shrink towards the end of the real work. The rest
 * follow the order of memory, which is where kernels prefetch. */
void route_tokens(const void *work, int64_t first, int64_t end, runner *r)
{
    const matmul_pass *pass = work;
    int32_t *counts = (int32_t *)memset(r->scratch, 0, (size_t)routes_scratch_bytes(pass)) + 1;
    tally(pass, counts, NULL, r);
    int64_t job = pass->jobs;
    for (int32_t expert = (int32_t)pass->routes.experts - 1, start = 0; expert >= NO_EXPERT;
         expert--) {
        int32_t left = counts[expert];
        counts[expert] = start;
        for (int64_t parts = left ? ceil_div(left, pass->job_tokens) : 0; parts > 0; parts--) {
            const int32_t count = (int32_t)ceil_div(left, parts);
            route_jobs(r)[--job] = (matmul_job){expert, start, count};
            start += count;
            left -= count;
        }
    }
    memset(route_jobs(r), 0, (size_t)job * sizeof(matmul_job));
    tally(pass, counts, route_slots(pass, r), r);
}
