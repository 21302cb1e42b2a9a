/* What the files of the GPU matmul template share. */
#pragma once

#include "templates/gpu/decode.h"
#include "templates/gpu/matmul.h"

/* Strides are in bytes, and the places of records and shares count from the start of scratch, where
 * the tokens' scales are. */
enum {
    ARG_ROWS = GPU_BUFFERS,
    ARG_COLS,
    ARG_TOKENS,
    ARG_SLABS,
    ARG_INPUT_STRIDE,
    ARG_OUTPUT_STRIDE,
    ARG_RECORDS,
    ARG_RECORD_STRIDE, /* from slab to slab */
    ARG_SHARES,        /* [share][token][row], if the depth is split */
    ARG_SHARE_COUNT,
    ARG_SHARE_SLABS,
    ARG_PREFETCH, /* bytes of each of a block's panels */
};
enum {
    MAX_SHARES = 8,
    MAX_THREAD_ROWS = 8,
    MAX_ROUNDS = 32,
    SMALL_BLOCK = 128,
    MAX_INLINE_TOKENS = 4
};
enum { PANELS = 8, CHUNK_PAIRS = CHUNK / 2 };

/* The bits of the float 1.5 * 2^23. An integer sum that starts there is that float plus the sum,
 * and a subtraction is quicker than a conversion. */
enum { FLOAT_START = 0x4b400000 };

/* Three warpgroups start with 168 each. */
enum { CLAIMED_REGISTERS = 232, KEPT_REGISTERS = 40 };

/* plan.c */
/* The sum of the places of the bits that are set. */
int place_of(const int *places, int bits);
/* A place of one of the unit's operands, with the unit's depth turned into the slab's. */
int slab_place(const gpu_plan *p, int place);
/* The bytes from the start of a tile of tokens to the prepared pair at a place of the slab. */
int record_offset(const gpu_plan *p, int place);
/* The thread's nth row, counted from its first. */
int thread_row(const gpu_plan *p, int index);
/* That index, for the place of a word in one of the thread's tiles of rows. */
int row_at(const gpu_plan *p, int tile, int place);
int prepare_threads(const gpu_plan *p);
/* One slab of both operands, in shared memory. */
int stage_bytes(const gpu_plan *p);
/* 1 << this is the count. */
int bits_in(int count);

static inline int knob_of(const gpu_plan *p, gpu_knob knob)
{
    return p->knobs.value[knob];
}

/* product.c */

/* One thread of "multiply". */
typedef struct {
    ir_builder *b;
    const gpu_plan *plan;
    ir_val index, lane, team;      /* in the block, in the team, and the team's */
    ir_val gains[MAX_THREAD_ROWS]; /* of the thread's rows, if the plan amplifies */
    ir_val block_row, block_token; /* the block's first */
    ir_val team_row, team_token;   /* the team's first, in the block */
    ir_val first_slab, end_slab;   /* the block's share of the depth */
    ir_val sums[GPU_MAX_SUMS];     /* variables, by tile of rows, tile of tokens and word */
} gpu_thread;

/* Opens the kernel. */
void gpu_start_thread(gpu_thread *t, ir_builder *b, const gpu_plan *plan);
/* Slab 0 of the block's nth panel, or of the last panel if there is no such. */
ir_val block_panel(const gpu_thread *t, ir_val index);
/* Comes before any use of activations or scratch. Weights are on their way while the kernel before
 * this one ends. */
void await_inputs(const gpu_thread *t);
/* The records of the block's tokens in a slab. */
ir_val block_records(const gpu_thread *t, ir_val slab);
/* The thread's chunk in a pass, of which SLAB_CHUNKS / chunk_lanes cover a slab. */
ir_val thread_chunk(const gpu_thread *t, ir_val pass);
/* `panels` are the slabs of the team's panels. */
void load_chunks(const gpu_thread *t, const ir_address *panels, ir_val chunk, chunk_words *rows);
/* The words of the weights' fragment, for a tile of rows and the nth instruction of a chunk. */
void weight_fragment(const gpu_plan *p, chunk_decoder *rows, int tile, int step, ir_val *words);
void start_decoders(const gpu_thread *t, const chunk_words *rows, ir_val pass,
                    chunk_decoder *decoders);
/* Adds a pass to the sums. `records` are those of the team's tokens. */
void gpu_multiply_chunks(gpu_thread *t, chunk_decoder *rows, ir_val pass, ir_val records);
/* The variable `sum` += x * y */
void add_to_sum(ir_builder *b, ir_val sum, ir_val x, ir_val y);
/* The record of a chunk of the nth token from `records` on. */
string_place record_string(const gpu_plan *p, ir_val records, int token, ir_val chunk);
/* The place of a thread's nth sum, without its lane's part. */
int sum_place(const gpu_plan *p, int index);
/* The value of that sum, without its row's gain. */
ir_val read_sum(const gpu_thread *t, int index);
/* The lane's part of an operand's place in the slab, in rows, tokens or other such units. */
ir_val lane_part(const gpu_thread *t, const fragment *operand, int unit);

/* integer.c */
/* As gpu_multiply_chunks(), for 8-bit activations. */
void multiply_integers(gpu_thread *t, chunk_decoder *rows, ir_val pass, ir_val records);
/* The same for one token's record, with dot products. */
void multiply_record(gpu_thread *t, chunk_decoder *rows, int token, const ir_val *record);

/* prepare.c */
void build_gpu_prepare(ir_builder *b, const gpu_plan *plan);
/* The record of token 0 in a slab. */
ir_val slab_records(ir_builder *b, ir_val slab);
/* Preparing inline: a thread loads its part of a slab of the block's nth token, and later the team
 * makes each thread's record from those. */
void fetch_for_team(const gpu_thread *t, int token, ir_val slab, ir_val values[STEP]);
void prepare_in_team(const gpu_thread *t, ir_val slab, ir_val values[STEP], ir_val *record);

/* The skeletons of "multiply": stream.c and tile.c. */
void build_gpu_stream(gpu_thread *t);
void build_gpu_tile(gpu_thread *t);
void build_gpu_warpgroup(gpu_thread *t);
