/* Knobs: the named integers that pick one kernel from a template, and the buckets of token counts
 * for which they are picked. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_KNOBS = 16, MAX_KNOB_VALUES = 12, MAX_KNOB_LABELS = 6, KNOBS_TEXT = 256 };
enum { MAX_BUCKETS = 6, KNOB_END = -1 };

/* Values past the table's count are 0. */
typedef struct {
    int value[MAX_KNOBS];
} knob_set;

typedef struct {
    const char *name;
    const char *labels[MAX_KNOB_LABELS + 1]; /* of the values 0, 1, ...; none for a number */
    /* Worth trying in each bucket, up to KNOB_END, with values that behave alike side by side.
     * A list that is left out, or is {0}, repeats the one before. */
    int values[MAX_BUCKETS][MAX_KNOB_VALUES + 1];
} knob_row;

typedef struct {
    const knob_row *rows;
    int count;
} knob_table;

/* The values that the table lists for a knob in a bucket, up to KNOB_END. */
const int *knob_listed(const knob_table *table, int knob, int bucket);

/* A table's values for one problem. */
typedef struct {
    const knob_table *table;
    int bucket;
    bool (*suits)(const void *problem, int knob, int value); /* drops listed values */
    const void *problem;
} knob_offer;

/* The values of a knob that are on offer, in order. Returns their count. */
int knob_values(knob_offer offer, int knob, int values[MAX_KNOB_VALUES]);
bool knob_is_offered(knob_offer offer, int knob, int value);
bool knobs_are_offered(knob_offer offer, const knob_set *knobs);

bool knobs_equal(const knob_set *x, const knob_set *y);
/* As "activations=int8 unpack=loop panels=2". */
void knobs_print(const knob_table *table, const knob_set *knobs, char text[KNOBS_TEXT]);
/* Overwrites the knobs that the text names. False on an unknown name or a malformed value. */
bool knobs_parse(const knob_table *table, const char *text, knob_set *knobs);
/* With each of the table's knobs at a value that no template takes. */
knob_set knobs_unset(const knob_table *table);

/* Token counts that share a kernel. Any kernel is right at any count. */
typedef struct {
    int first;    /* the bucket runs up to the next one's first */
    int typical;  /* the count at which it is timed */
    double claim; /* on a budget, beside other buckets: how much of a model's time goes here */
} token_bucket;

int bucket_among(const token_bucket *buckets, int count, int64_t tokens);
