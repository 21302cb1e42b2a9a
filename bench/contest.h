/* One matrix, held by Bespoke and by each of the peer's paths. */
#pragma once

#include <bespoke.h>

#include "peer.h"

enum { MAX_PATHS = 4, MOST_TOKENS = 2048 };

typedef struct {
    bsk_shape shape;
    size_t size; /* of one copy */
    int copies, next[1 + MAX_PATHS];
    bsk_weights **ours;
    peer_weights paths[MAX_PATHS];
    int path_count;
    float *decoded; /* the last rows */
    float *input, *output;
    double packing; /* bytes a second, on one thread */
} contest;

/* Ends the program with the library's message unless the status is BSK_OK. */
void must(bsk_status status);

/* `packer` is a context of one thread on which to time packing, or NULL. */
void contest_create(contest *c, bsk_context *context, bsk_context *packer, const bsk_shape *shape);
void contest_destroy(contest *c);

/* Median seconds of one multiply; for the peer, on its fastest path. */
typedef struct {
    double ours, peer;
    double spread; /* the most that any runner's median time is over its least */
} contest_result;
contest_result contest_time(contest *c, int64_t tokens, int rounds);
/* Relative L2 errors against float64; for the peer, on its most exact path. */
contest_result contest_error(contest *c, int64_t tokens, bool outliers);

/* Runner 0 is Bespoke, and the peer's paths follow. `turn` returns seconds. */
contest_result take_turns(double (*turn)(void *user, int runner), void *user, int runners,
                          int rounds);

enum ggml_type peer_type(const char *name);
/* Normal numbers from drand48, in any format. */
void fill_random(enum ggml_type type, void *bytes, size_t size, double deviation);
/* For the caller to free. */
float *decode_all(enum ggml_type type, const void *bytes, int64_t count);
