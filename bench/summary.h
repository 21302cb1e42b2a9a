/* The race's cases, gathered by format and by kind of token count. */
#pragma once

#include "contest.h"

enum { MAX_FORMATS = 64 };
typedef enum { ONE_TOKEN, FEW_TOKENS, MANY_TOKENS, TOKEN_KINDS } token_kind;

typedef struct {
    double log_sum, lowest, highest;
    int count;
} tally;

typedef struct {
    const char *name;
    bool quantized;
    tally ratio[TOKEN_KINDS], rate[TOKEN_KINDS], peer_rate[TOKEN_KINDS];
    tally bandwidth_share; /* at one token, of the best in the run */
    tally momentary_share; /* and of that measured right after each case */
    tally packing;
    tally error; /* ours over its limit of 1.1 times the peer's, plus 1e-5 */
} format_summary;

void tally_add(tally *t, double value);
/* Geometric. */
double tally_mean(const tally *t);
void print_summary(const format_summary *formats, int count, const bsk_ceilings *best);
