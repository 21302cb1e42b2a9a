/* What follows from the knobs: the shapes inside a kernel, and the kernels of a call. */
#include "templates/gpu/parts.h"

/* Dot products, described as matrix instructions. In a stream, a team takes a slab of 8 rows. In a
 * tile, a thread has its rows to itself. */
static const matrix_unit stream_dots = {
    .rows = 8,
    .tokens = 1,
    .sums = {1, {0, 0, AT_ROW, 2 * AT_ROW, 4 * AT_ROW}},
    .weights = {1, {AT_PAIR, 2 * AT_PAIR, AT_ROW, 2 * AT_ROW, 4 * AT_ROW}},
};
static const matrix_unit tile_dots = {
    .rows = 32,
    .tokens = 1,
    .sums = {1, {AT_ROW, 2 * AT_ROW, 4 * AT_ROW, 8 * AT_ROW, 16 * AT_ROW}},
    .weights = {1, {AT_ROW, 2 * AT_ROW, 4 * AT_ROW, 8 * AT_ROW, 16 * AT_ROW}},
};
enum { DOT_TEAM = 32 };

int bits_in(int count)
{
    return __builtin_ctz((unsigned)count);
}

int place_of(const int *places, int bits)
{
    int place = 0;
    for (int i = 0; bits >> i; i++)
        place += (bits >> i & 1) * places[i];
    return place;
}

/* A thread decodes whole chunks, so the unit's depth is permuted: lanes that differ in depth take
 * different chunks. This is the place of bit n of a thread's count of its pairs in a slab. */
static int counted_pair(const gpu_plan *p, int bit)
{
    const int pair = 1 << bit;
    return AT_PAIR * (pair < CHUNK_PAIRS ? pair : pair * p->chunk_lanes);
}

int slab_place(const gpu_plan *p, int place)
{
    const fragment *weights = &p->unit->weights;
    int result = place % AT_PAIR;
    for (int i = 0, found = 0; i < LANE_BITS; i++)
        if (weights->lane[i] >= AT_PAIR)
            result += !!(place & weights->lane[i]) * CHUNK_PAIRS * AT_PAIR << found++;
    for (int i = 0, found = 0; i < WORD_BITS; i++)
        if (weights->word[i] >= AT_PAIR)
            result += !!(place & weights->word[i]) * counted_pair(p, found++);
    return result;
}

/* A thread's words come four at a time, and those of a wave's lanes lie side by side. */
static void order_record(gpu_plan *p)
{
    const fragment *operand = &p->unit->activations;
    const int word_bits = bits_in(operand->words), step = bits_in(UNIT_PAIRS / p->chunk_lanes);
    int count = 0;
    for (int i = 0; i < word_bits + bits_in(SLAB / 2 / UNIT_PAIRS); i++) {
        for (int lane = 0; i == 2 && lane < LANE_BITS; lane++)
            if (operand->lane[lane])
                p->record[count++] = slab_place(p, operand->lane[lane]);
        p->record[count++] =
            i < word_bits ? slab_place(p, operand->word[i]) : counted_pair(p, step + i - word_bits);
    }
}

int record_offset(const gpu_plan *p, int place)
{
    int offset = 0;
    for (int i = 0; i < RECORD_BITS; i++)
        offset |= place & p->record[i] ? 4 << i : 0;
    return offset;
}

static void size_record(gpu_plan *p)
{
    const int groups = CHUNK / p->layout->group;
    p->scale_at = STEPS;
    p->starts_at = p->scale_at + 1;
    p->sums_at = p->starts_at + (gpu_value_centre(p->layout) ? groups : 0);
    p->record_words = p->activations == GPU_INT8   ? p->sums_at + gpu_has_offset(p->layout) * groups
                      : p->activations == GPU_HALF ? CHUNK_PAIRS
                                                   : CHUNK;
    p->start = p->activations == GPU_INT8 && knob_of(p, GPU_KNOB_MATRIX) ? FLOAT_START : 0;
    p->token_bytes = SLAB_CHUNKS * 4 * p->record_words;
    if (p->activations == GPU_HALF)
        order_record(p);
}

/* The rows that the words of a fragment of weights span: 0, or the distance between two. */
static int word_row(const matrix_unit *unit)
{
    return place_of(unit->weights.word, unit->weights.words - 1) % AT_TOKEN;
}

int thread_row(const gpu_plan *p, int index)
{
    const int second = word_row(p->unit);
    return second ? index / 2 * p->unit->rows + index % 2 * second : index * p->unit->rows;
}

int row_at(const gpu_plan *p, int tile, int place)
{
    return tile * p->thread_rows / p->row_tiles + (place % AT_TOKEN > 0);
}

int stage_bytes(const gpu_plan *p)
{
    enum { ALL_BANKS = 128 };
    const int bytes = p->rows / PANEL_ROWS * p->layout->slab_bytes + p->tokens * p->token_bytes;
    return (int)round_up(bytes, ALL_BANKS);
}

int prepare_threads(const gpu_plan *p)
{
    return p->activations == GPU_HALF ? (int)min_i64(512, p->target->threads) : SMALL_BLOCK;
}

static void share_tile(gpu_plan *p)
{
    const int skeleton = knob_of(p, GPU_KNOB_SKELETON), waves = knob_of(p, GPU_KNOB_WAVES);
    const int token_waves = knob_of(p, GPU_KNOB_TOKEN_WAVES);
    const bool stream = skeleton == SKELETON_STREAM, dots = !knob_of(p, GPU_KNOB_MATRIX);
    p->unit = skeleton == SKELETON_WARPGROUP ? p->target->warpgroup
              : p->activations == GPU_HALF   ? p->target->unit
              : !dots                        ? p->target->integer_unit
              : stream                       ? &stream_dots
                                             : &tile_dots;
    p->team = dots ? DOT_TEAM : p->target->wave;
    p->threads = p->team * waves;
    p->row_tiles = p->rows / p->unit->rows * token_waves / (stream ? 1 : waves);
    p->token_tiles = p->tokens / p->unit->tokens / token_waves;
    p->thread_rows = p->row_tiles * (word_row(p->unit) ? 2 : 1);
    p->sums = p->row_tiles * p->token_tiles * p->unit->sums.words;
    if (skeleton == SKELETON_WARPGROUP) {
        p->lends_registers = p->sums == GPU_MAX_SUMS && waves == 2 * WARPGROUP_WAVES;
        p->threads += p->team * (p->lends_registers ? WARPGROUP_WAVES : 1);
    }
    p->chunk_lanes = 1;
    for (int i = 0; i < LANE_BITS; i++)
        p->chunk_lanes <<= p->unit->weights.lane[i] >= AT_PAIR;
}

gpu_plan gpu_make_plan(const gpu_layout *layout, const gpu_target *target, const knob_set *knobs)
{
    gpu_plan p = {.layout = layout,
                  .target = target,
                  .knobs = *knobs,
                  .activations = knobs->value[GPU_KNOB_ACTIVATIONS],
                  .rows = knobs->value[GPU_KNOB_ROWS],
                  .tokens = knobs->value[GPU_KNOB_TOKENS],
                  .stages = knobs->value[GPU_KNOB_STAGES]};
    const bool half = p.activations == GPU_HALF;
    p.bfloat = half && layout->traits.bare && layout->traits.code->kind == FIELD_BF16;
    p.amplifies = half && layout->tail_bytes && (!layout->traits.bare || target->flushes);
    p.tolerance = half && !layout->traits.bare ? 2e-3 : 2e-5;
    share_tile(&p);
    size_record(&p);
    switch (knob_of(&p, GPU_KNOB_SKELETON)) {
    case SKELETON_STREAM: p.shared_bytes = 4 * p.threads * p.sums; break;
    case SKELETON_TILE: p.shared_bytes = p.stages * stage_bytes(&p); break;
    default: p.shared_bytes = p.stages * (stage_bytes(&p) + 16); break; /* and two gates */
    }
    return p;
}

bool gpu_same_records(const gpu_plan *x, const gpu_plan *y)
{
    if (knob_of(x, GPU_KNOB_PREPARE) == PREPARE_INLINE ||
        knob_of(y, GPU_KNOB_PREPARE) == PREPARE_INLINE || x->activations != y->activations ||
        x->tokens != y->tokens || x->token_bytes != y->token_bytes)
        return false;
    if (x->activations == GPU_HALF)
        return x->bfloat == y->bfloat && x->unit == y->unit;
    return x->activations == GPU_FLOAT32 ||
           (x->layout->group == y->layout->group && x->start == y->start &&
            gpu_value_centre(x->layout) == gpu_value_centre(y->layout));
}

static int64_t aligned(int64_t bytes)
{
    return round_up(bytes, 256);
}

static int64_t wanted_blocks(const gpu_plan *p, const gpu_call_sizes *s)
{
    return (int64_t)knob_of(p, GPU_KNOB_SPLIT) * s->processors;
}

static gpu_arguments arguments_of(const gpu_plan *p, const gpu_call_sizes *s)
{
    const int64_t slabs = ceil_div(s->cols, SLAB), token_tiles = ceil_div(s->tokens, p->tokens);
    const int64_t records = aligned(4 * token_tiles * p->tokens);
    const int64_t stride = token_tiles * p->tokens * p->token_bytes;
    const bool stream = knob_of(p, GPU_KNOB_SKELETON) == SKELETON_STREAM;
    const int64_t most = min_i64(MAX_SHARES, slabs / (stream ? knob_of(p, GPU_KNOB_WAVES) : 2));
    const int64_t wanted = wanted_blocks(p, s) / (ceil_div(s->rows, p->rows) * token_tiles);
    const int64_t share = ceil_div(slabs, max_i64(1, min_i64(wanted, most)));
    return (gpu_arguments){{
        [ARG_ROWS] = s->rows,
        [ARG_COLS] = s->cols,
        [ARG_TOKENS] = s->tokens,
        [ARG_SLABS] = slabs,
        [ARG_INPUT_STRIDE] = 4 * s->input_stride,
        [ARG_OUTPUT_STRIDE] = 4 * s->output_stride,
        [ARG_RECORDS] = records,
        [ARG_RECORD_STRIDE] = stride,
        [ARG_SHARES] = records + aligned(slabs * stride),
        [ARG_SHARE_COUNT] = ceil_div(slabs, share),
        [ARG_SHARE_SLABS] = share,
        [ARG_PREFETCH] = knob_of(p, GPU_KNOB_PREFETCH) * 1024 * PANEL_ROWS / p->rows,
    }};
}

int64_t gpu_scratch_bytes(const gpu_plan *plan, const gpu_call_sizes *sizes)
{
    const int64_t shares = min_i64(wanted_blocks(plan, sizes) * plan->rows * plan->tokens,
                                   MAX_SHARES * sizes->rows * sizes->tokens);
    return arguments_of(plan, sizes).value[ARG_SHARES] + 4 * shares;
}

int gpu_matmul_launches(const gpu_plan *plan, const gpu_call_sizes *sizes,
                        gpu_launch launches[GPU_MAX_LAUNCHES])
{
    const gpu_arguments arguments = arguments_of(plan, sizes);
    const int tokens = (int)sizes->tokens, shares = (int)arguments.value[ARG_SHARE_COUNT];
    const bool whole_rows = plan->activations == GPU_HALF;
    const int threads = prepare_threads(plan);
    int count = 0;
    if (knob_of(plan, GPU_KNOB_PREPARE) == PREPARE_SEPARATE) {
        const int64_t chunks = SLAB_CHUNKS * arguments.value[ARG_SLABS];
        launches[count++] =
            (gpu_launch){"prepare",
                         {whole_rows ? 1 : (int)ceil_div(chunks, threads), tokens, 1},
                         threads,
                         whole_rows ? 8 * threads : 0,
                         arguments};
    }
    launches[count++] = (gpu_launch){
        "multiply",
        {(int)ceil_div(sizes->rows, plan->rows), (int)ceil_div(tokens, plan->tokens), shares},
        plan->threads,
        plan->shared_bytes,
        arguments};
    if (shares > 1)
        launches[count++] = (gpu_launch){"combine",
                                         {(int)ceil_div(sizes->rows, SMALL_BLOCK), tokens, 1},
                                         SMALL_BLOCK,
                                         0,
                                         arguments};
    return count;
}
