#include "runtime/graph/lone_stages.h"

#include <math.h>
#include <string.h>

#include "runtime/graph/plan.h"
#include "runtime/kernels.h"
#include "templates/graph/lone.h"

enum { SINE_COST = 4, RANK_COST = 256 }; /* in elements of a row program */

static float float_at(const uint8_t *address)
{
    float number;
    memcpy(&number, address, sizeof number);
    return number;
}

static int64_t index_at(const uint8_t *address, int bytes)
{
    union {
        int32_t narrow;
        int64_t wide;
    } index;
    memcpy(&index, address, bytes == 8 ? 8 : 4);
    return bytes == 8 ? index.wide : index.narrow;
}

static uint8_t *row_of(const view *v, const row_box *box)
{
    return v->data + box->first[1] * v->stride[1] + box->first[2] * v->stride[2] +
           box->first[3] * v->stride[3];
}

static float or_else(float given, float otherwise)
{
    return given != 0 ? given : otherwise;
}

rope_table rope_table_for(const graph_node *rope)
{
    const view *positions = &rope->source[1], *divisors = &rope->source[2];
    bsk_rope_params params = rope->given->rope;
    params.dims = (int)rope_dims(rope);
    params.base = or_else(params.base, 10000);
    params.scale = or_else(params.scale, 1);
    params.gain = or_else(params.gain, 1);
    return (rope_table){params,
                        positions->data,
                        divisors->data,
                        positions->size[0],
                        positions->stride[0],
                        divisors->stride[0],
                        {rope->writer[1], rope->writer[2]}};
}

bool rope_tables_equal(const rope_table *x, const rope_table *y)
{
    const bsk_rope_params *p = &x->params, *q = &y->params;
    return p->dims == q->dims && p->neox == q->neox && p->base == q->base && p->scale == q->scale &&
           p->gain == q->gain && p->yarn == q->yarn && p->yarn_low == q->yarn_low &&
           p->yarn_high == q->yarn_high && x->positions == y->positions &&
           x->divisors == y->divisors && x->tokens == y->tokens &&
           x->position_stride == y->position_stride && x->divisor_stride == y->divisor_stride &&
           x->writers[0] == y->writers[0] && x->writers[1] == y->writers[1];
}

double rope_rate(const bsk_rope_params *p, int pair)
{
    const double low = (double)p->yarn_low;
    const double ramp = (pair - low) / fmax((double)p->yarn_high - low, 0.001);
    const double unscaled = (double)p->yarn * (1 - fmin(fmax(ramp, 0), 1));
    const double frequency = pow((double)p->base, -2.0 * pair / p->dims) / (2 * M_PI);
    return frequency * (unscaled + (1 - unscaled) * (double)p->scale);
}

static bsk_status find_kernel(const bsk_plan *plan, const char *name, kernel_function **function)
{
    static const operation lone_operation = {.name = "lone"};
    kernel_entry *kernel;
    const bsk_status status =
        kernel_ready(plan->context, &(kernel_request){&lone_operation}, &kernel);
    if (!status)
        *function = module_function(&kernel->module, name);
    return status;
}

int64_t rope_scratch_bytes(const rope_table *table)
{
    return 8 * (int64_t)table->params.dims + IR_MAX_LANES;
}

/* A pair's first element turns backwards, which gives its sine the sign. */
static void split_rates(const rope_table *table, uint32_t *wholes, float *fines)
{
    const bsk_rope_params *p = &table->params;
    for (int pair = 0; pair < p->dims / 2; pair++) {
        const float divisor =
            table->divisors ? float_at(table->divisors + pair * table->divisor_stride) : 1;
        const double turns = table->rates[pair] / (double)divisor;
        const double units = (turns - rint(turns)) * 0x1p32, whole = rint(units);
        const int one = p->neox ? pair : 2 * pair, other = one + (p->neox ? p->dims / 2 : 1);
        wholes[other] = isnan(whole) ? 0 : (uint32_t)(int64_t)whole;
        fines[other] = (float)(units - whole);
        wholes[one] = 0 - wholes[other];
        fines[one] = -fines[other];
    }
}

void fill_rope_rows(const void *work, int64_t first, int64_t end, runner *r)
{
    const rope_table *table = work;
    const int64_t dims = table->params.dims;
    uint32_t *wholes = (uint32_t *)(void *)r->scratch;
    float *fines = (float *)(void *)r->scratch + dims;
    if (!r->kept)
        split_rates(table, wholes, fines);
    r->kept = 1;
    table->kernel((kernel_arg[ANGLES_ARGS]){
        [ANGLES_WHOLE_RATES].pointer = wholes,
        [ANGLES_FINE_RATES].pointer = fines,
        [ANGLES_WIDTH].number = dims,
        [ANGLES_POSITIONS].pointer = table->positions + first * table->position_stride,
        [ANGLES_POSITION_STRIDE].number = table->position_stride,
        [ANGLES_TOKENS].number = end - first,
        [ANGLES_GAIN].pointer = &table->params.gain,
        [ANGLES_ROWS].pointer = table->rows + 2 * first * dims,
    });
}

bsk_status add_rope_table(bsk_plan *plan, rope_table *table)
{
    const int dims = table->params.dims;
    double *rates = plan_keep(plan, NULL, (size_t)dims / 2 * sizeof *rates);
    table->rows = plan_keep(plan, NULL, (size_t)(8 * table->tokens * dims));
    if (!rates || !table->rows)
        return OUT_OF_MEMORY();
    for (int pair = 0; pair < dims / 2; pair++)
        rates[pair] = rope_rate(&table->params, pair);
    table->rates = rates;
    const stage added = {fill_rope_rows, table, table->tokens,
                         rows_a_share((int64_t)SINE_COST * dims)};
    const bsk_status status = find_kernel(plan, "angles", &table->kernel);
    return status ? status : plan_add_stage(plan, added, rope_scratch_bytes(table));
}

typedef struct {
    view numbers, places;
    kernel_function *kernel;
} ranking;

static void rank_rows(const void *work, int64_t first, int64_t end, runner *r)
{
    const ranking *rank = work;
    for (; first < end; first++) {
        const row_box box = row_box_of(rank->numbers.size, first);
        rank->kernel((kernel_arg[RANKING_ARGS]){
            [RANKING_NUMBERS].pointer = row_of(&rank->numbers, &box),
            [RANKING_NUMBER_STRIDE].number = rank->numbers.stride[0],
            [RANKING_WIDTH].number = rank->numbers.size[0],
            [RANKING_PLACES].pointer = row_of(&rank->places, &box),
            [RANKING_PLACE_STRIDE].number = rank->places.stride[0],
            [RANKING_COUNT].number = rank->places.size[0],
            [RANKING_SCRATCH].pointer = r->scratch,
        });
    }
}

bsk_status add_ranking(bsk_plan *plan, const graph_node *top_k)
{
    ranking *work = plan_keep(plan, &(ranking){top_k->source[0], top_k->result}, sizeof *work);
    if (!work)
        return OUT_OF_MEMORY();
    const int64_t *size = work->numbers.size;
    const stage added = {rank_rows, work, element_count(size) / size[0],
                         rows_a_share(size[0] + RANK_COST * work->places.size[0])};
    const bsk_status status = find_kernel(plan, "ranking", &work->kernel);
    return status ? status : plan_add_stage(plan, added, ranking_scratch_bytes(size[0]));
}

/* The row of the weights that an item picks, or -1 if there is no such row. */
static int64_t picked_row(const packed_gather *g, int64_t item)
{
    const row_box box = row_box_of(g->convert->size, item);
    const int64_t row = index_at(row_of(&g->index, &box), g->index.bytes);
    return row >= 0 && row < g->weights->rows ? row : -1;
}

static void fetch_row(const packed_matrix *m, int64_t row)
{
    enum { LINE = 64, MOST_BYTES = 64 * LINE };
    const int64_t bytes = matrix_panel_bytes(m);
    for (int64_t i = 0; row >= 0 && i < min_i64(bytes, MOST_BYTES); i += LINE)
        __builtin_prefetch(m->bytes + row / m->lanes * bytes + i, 0, 2);
}

static void gather_packed(const void *work, int64_t first, int64_t end, runner *r)
{
    const packed_gather *g = work;
    for (; first < end; first++) {
        const row_box box = row_box_of(g->convert->size, first);
        const int64_t row = picked_row(g, first);
        if (row < 0) {
            r->fault = 1;
            continue;
        }
        unpack_row(g->unpack, g->weights, row, r->scratch);
        if (first + 1 < end)
            fetch_row(g->weights, picked_row(g, first + 1));
        row_call_run(g->convert, &box, &(tile_set){r->scratch}, r);
    }
}

stage packed_gather_stage(const packed_gather *work)
{
    const int64_t *size = work->convert->size;
    return (stage){gather_packed, work, element_count(size) / size[0], rows_a_share(4 * size[0])};
}

int64_t packed_gather_scratch(const packed_gather *work)
{
    const packed_matrix *m = work->weights;
    return ceil_div(m->cols, m->layout->elements) * m->layout->file_bytes;
}
