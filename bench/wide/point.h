/* A point of the sweep: an operation, the way to it, its format and its sizes. */
#pragma once

#include "../contest.h"
#include "graphs.h"

typedef enum { VIA_PLUGIN = 1, VIA_API, VIA_COMMAND, ROUTES } route;

/* For attention, HEADS counts the cache's, GROUP the query heads for each, and COLS is their size.
 */
typedef enum { ROWS, COLS, TOKENS, CONTEXT, HEADS, GROUP, EXPERTS, THREADS, SIZES } size_name;

typedef struct {
    const char *name;
    int share;                  /* of the points */
    const char *const *formats; /* up to a NULL; or NULL for all */
    void (*draw)(point *p);     /* its sizes, but for tokens and threads */
    layer_maker *make;
} operation;

struct point {
    const operation *op;
    route via;
    const char *format;
    int cores;           /* of the machine */
    int64_t size[SIZES]; /* 0 for one that the operation lacks */
};

/* The operations in turn, then NULL. */
const operation *point_operation(int index);
/* Takes a word that point_print writes, such as "tokens=3". False if it is none of those. */
bool point_pin(point *pins, const char *word);
/* From drand48, but for what is pinned. Sizes are drawn until the work is within `most_work`.
 * It has no operation if the pins rule each other out. */
point point_draw(const point *pins, int cores, double most_work);
void point_print(const point *p);

bool point_is_matmul(const point *p);
/* In multiply-adds, or what would take as long. */
double point_work(const point *p);
/* Of its weights or its cache. */
double point_bytes(const point *p);
/* Whether its operation has knobs. Only such a point has a shape, or can go through the command. */
bool point_is_tuned(const point *p);
bsk_shape point_shape(const point *p);
/* A new one, with the point's threads. */
bsk_context *point_context(const point *p);
