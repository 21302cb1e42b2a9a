#include "runtime/graph/lone_stages.h"

#include <math.h>
#include <string.h>

enum { SINE_COST = 64 /* in elements of a row program */ };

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

/* Angles are float64 until they are within one turn, so that far positions lose nothing. */
static void fill_rope_rows(const void *work, int64_t first, int64_t end, runner *r)
{
    const rope_table *table = work;
    const bsk_rope_params *p = &table->params;
    for (int pair = 0; pair < p->dims / 2; pair++) {
        const float divisor =
            table->divisors ? float_at(table->divisors + pair * table->divisor_stride) : 1;
        const double turns_a_position = rope_rate(p, pair) / (double)divisor;
        const int one = p->neox ? pair : 2 * pair, other = one + (p->neox ? p->dims / 2 : 1);
        for (int64_t token = first; token < end; token++) {
            const double turns =
                turns_a_position *
                (double)index_at(table->positions + token * table->position_stride, 4);
            const float angle = (float)(2 * M_PI * (turns - rint(turns)));
            float *cosines = table->rows + 2 * token * p->dims, *sines = cosines + p->dims;
            cosines[one] = cosines[other] = p->gain * cosf(angle);
            sines[other] = p->gain * sinf(angle);
            sines[one] = -sines[other];
        }
    }
}

stage rope_stage(const rope_table *table)
{
    const int64_t share = 4 * rows_a_share((int64_t)SINE_COST * table->params.dims / 2);
    return (stage){fill_rope_rows, table, table->tokens, share, share};
}

typedef struct {
    float number;
    int32_t place;
} ranked;

/* By insertion: most numbers fail one comparison with the last. Of equals, the first wins. */
static void rank_rows(const void *work, int64_t first, int64_t end, runner *r)
{
    const view *numbers = &((const ranking *)work)->numbers,
               *places = &((const ranking *)work)->places;
    const int64_t k = places->size[0];
    ranked *best = (ranked *)(void *)r->scratch;
    for (; first < end; first++) {
        const row_box box = row_box_of(numbers->size, first);
        const uint8_t *row = row_of(numbers, &box);
        for (int32_t i = 0; i < numbers->size[0]; i++) {
            const float number = float_at(row + i * numbers->stride[0]);
            int64_t at = min_i64(i, k);
            for (; at > 0 && number > best[at - 1].number; at--)
                best[at] = best[at - 1];
            best[at] = (ranked){number, i};
        }
        for (int64_t i = 0; i < k; i++)
            memcpy(row_of(places, &box) + i * places->stride[0], &best[i].place, sizeof(int32_t));
    }
}

stage ranking_stage(const ranking *work)
{
    const int64_t *size = work->numbers.size;
    return (stage){rank_rows, work, element_count(size) / size[0], rows_a_share(8 * size[0])};
}

int64_t ranking_scratch(const ranking *work)
{
    return (work->places.size[0] + 1) * (int64_t)sizeof(ranked);
}

static void gather_packed(const void *work, int64_t first, int64_t end, runner *r)
{
    const packed_gather *g = work;
    const packed_matrix *m = g->weights;
    for (; first < end; first++) {
        const row_box box = row_box_of(g->convert->size, first);
        const int64_t row = index_at(row_of(&g->index, &box), g->index.bytes);
        if (row < 0 || row >= m->rows) {
            r->fault = 1;
            continue;
        }
        unpack_row(g->unpack, m, row, r->scratch);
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
