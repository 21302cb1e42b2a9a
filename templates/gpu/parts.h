/* What the files of the GPU matmul template share. */
#pragma once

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
enum { PANELS = 8, CHUNK_PAIRS = CHUNK / 2, MAX_GROUPS = CHUNK / 8, MAX_WORDS = 80 };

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
int prepare_threads(const gpu_plan *p);
/* One slab of both operands, in shared memory. */
int stage_bytes(const gpu_plan *p);
/* 1 << this is the count. */
int bits_in(int count);

static inline int knob_of(const gpu_plan *p, gpu_knob knob)
{
    return p->knobs.value[knob];
}

/* decode.c */

/* A chunk's strings as they were loaded. A part of under 4 bytes has a word to itself. */
typedef struct {
    ir_val word[MAX_WORDS];
} chunk_words;

int chunk_word_count(const gpu_layout *layout);

/* String `index + past` of the `strings` that lie together at `at`. */
typedef struct {
    ir_address at;
    int bytes, strings;
    ir_val index;
    int past;
    bool once; /* as GPU_STREAM */
} string_place;

ir_address string_part(ir_builder *b, const string_place *s, int offset);
/* Returns the count of its words. */
int load_string(ir_builder *b, const string_place *s, ir_val *words);

/* Integral values come as int8, which are the value plus this. */
int gpu_value_centre(const gpu_layout *layout);
bool gpu_has_offset(const gpu_layout *layout);

/* Decodes a chunk on demand, and each thing once: weight = scale * value + offset. */
typedef struct {
    ir_builder *b;
    const gpu_plan *plan;
    ir_val chunk;
    ir_val own[MAX_WORDS], shared[MAX_WORDS];
    ir_val step[STEPS];
    ir_val scale[MAX_GROUPS], offset[MAX_GROUPS];   /* floats; the offset may be no value */
    ir_val scales[MAX_GROUPS], offsets[MAX_GROUPS]; /* the same as two float16 */
} chunk_decoder;

void decoder_start(chunk_decoder *d, ir_builder *b, const gpu_plan *plan, const chunk_words *words,
                   ir_val chunk);
/* Four integral values, a byte each. */
ir_val chunk_step(chunk_decoder *d, int step);
ir_val chunk_weight(chunk_decoder *d, int element);
/* Two weights in the plan's 16-bit type. */
ir_val chunk_pair(chunk_decoder *d, int pair);

/* product.c */

/* One thread of "multiply". */
typedef struct {
    ir_builder *b;
    const gpu_plan *plan;
    ir_val index, lane, team;      /* in the block, in the team, and the team's */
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
/* The same for one token's record of 8-bit activations. */
void multiply_record(gpu_thread *t, chunk_decoder *rows, int token, const ir_val *record);
/* The place of a thread's nth sum, without its lane's part. */
int sum_place(const gpu_plan *p, int index);
/* The lane's part of an operand's place in the slab, in rows, tokens or other such units. */
ir_val lane_part(const gpu_thread *t, const fragment *operand, int unit);
/* A token's outputs, and one share of them in scratch. */
ir_val token_outputs(ir_builder *b, ir_val token);
ir_val share_outputs(ir_builder *b, ir_val share, ir_val token);

/* Where the outputs go, from one token and row of the block on. */
typedef struct {
    ir_builder *b;
    ir_val first, stride;
    ir_val rows, tokens; /* that exist from there on */
    ir_val scales;       /* of those tokens, or no value */
} output_tile;

output_tile find_outputs(const gpu_thread *t, ir_val token, ir_val row);
ir_val scaled_output(const output_tile *tile, int place, ir_val sum);
/* Does nothing outside the output. */
void store_output(const output_tile *tile, int place, ir_val sum);
/* Stores all of the thread's sums. */
void gpu_store_sums(const gpu_thread *t);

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
