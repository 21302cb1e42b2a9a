/* Rows of the cache as floats, with a neighbouring element in each lane. With float16 products,
 * one register stands for two such vectors of a key or a query. */
#include "templates/attention/parts.h"
#include "templates/integers.h"

enum { SPARE_REGISTERS = 2, MOST_KEYS = 4, MOST_LOADED = 4 };

static bool in_halves(const attention_plan *p)
{
    return p->key.products == PRODUCTS_FLOAT16;
}

/* Vectors of a key that are loaded at once, because they share a scale or a register. */
static int loaded_together(const attention_plan *p)
{
    return in_halves(p) ? 2
                        : (int)min_i64(ceil_div(p->key.format->elements, p->lanes), MOST_LOADED);
}

static void load_key(ir_builder *b, const attention_plan *p, ir_val key, int first, ir_val *vectors)
{
    const int count = (int)min_i64(loaded_together(p), p->key.vectors - first);
    if (in_halves(p))
        vectors[0] = vectors[1] = load_floats(b, vectors_past(b, ir_at(key, 0), first / 2));
    else
        decode_row(b, p, &p->key, key, first, count, vectors);
}

/* `sum` may be no value. */
static ir_val add_product(ir_builder *b, const attention_plan *p, int vector, ir_val sum, ir_val x,
                          ir_val y)
{
    if (in_halves(p))
        return ir_accumulate(b, vector % 2 ? PRIM_FMA_F16_HIGH : PRIM_FMA_F16_LOW,
                             sum.id ? sum : ir_floats(b, 0), x, y);
    return sum.id ? ir_fma(b, x, y, sum) : ir_binary(b, IR_MUL, x, y);
}

static void store_query(ir_builder *b, const attention_plan *p, const ir_val *vectors,
                        ir_address to)
{
    for (int v = 0; v < p->key.vectors; v++)
        if (in_halves(p))
            ir_write(b, PRIM_STORE_F16, strip_of(to, v, p->vector_bytes / 2), vectors[v]);
        else
            ir_store(b, vectors_past(b, to, v), vectors[v]);
}

/* Strips go in teams of 4, 2 or 1, and this is the size of the one that starts at `strip`. A team
 * trades lanes: in lane i, member m has the query of member m ^ (i % size). One shuffle and one add
 * then join two members' sums, where a fold takes two shuffles. On 16 bytes a fold is cheaper. */
static int team_size(const attention_plan *p, int strip)
{
    const int left = p->strips - strip;
    return p->lanes == 4 || in_halves(p) ? 1 : left >= 4 ? 4 : left >= 2 ? 2 : 1;
}

/* Swaps the lanes of two vectors whose number has the bit `distance`. */
static void trade_lanes(ir_builder *b, ir_address one, ir_address other, int distance)
{
    const ir_val traded =
        shift_bits(b, ir_lane_numbers(b, 0), 31 - __builtin_ctz((unsigned)distance));
    const ir_val x = load_floats(b, one), y = load_floats(b, other);
    ir_store(b, one, ir_select_negative(b, traded, y, x));
    ir_store(b, other, ir_select_negative(b, traded, x, y));
}

static void mix_queries(ir_builder *b, const attention_plan *p, ir_val queries)
{
    const ir_address first =
        nth(b, queries, ir_repeat(b, ir_index(b, p->key.vectors)), p->vector_bytes);
    for (int s = 0; s < p->strips; s += team_size(p, s))
        for (int distance = 1; distance < team_size(p, s); distance *= 2)
            for (int m = s; m < s + team_size(p, s); m++)
                if (!(m & distance))
                    trade_lanes(b, strip_of(first, m, p->query_pitch),
                                strip_of(first, m + distance, p->query_pitch), distance);
    ir_end(b);
}

/* Lane i then has a sum of member i % size. */
static ir_val join_team(ir_builder *b, const ir_val *sums, int size)
{
    if (size == 1)
        return sums[0];
    const ir_val first = join_team(b, sums, size / 2),
                 second = join_team(b, sums + size / 2, size / 2);
    return ir_binary(b, IR_ADD, first, ir_mirror(b, second, size / 2));
}

static ir_val load_query(const tile_update *u, ir_val queries, int strip, int vector)
{
    const ir_address query = strip_of(ir_at(queries, 0), strip, u->plan->query_pitch);
    return load_floats(u->b, vectors_past(u->b, query, vector));
}

/* The pass over a tile's keys. */
typedef struct {
    const tile_update *u;
    row_run keys;
    ir_val last;               /* position; later ones repeat it, and the mask hides them */
    int folded, together;      /* keys that are folded in registers, and that share query loads */
    ir_val held[IR_MAX_LANES]; /* each query's first `held_vectors`, in registers */
    int held_vectors;
} key_pass;

/* The products of some keys with each query, summed lane by lane. */
static void multiply_together(const key_pass *pass, ir_val position, ir_val (*sums)[MAX_STRIPS])
{
    ir_builder *b = pass->u->b;
    const attention_plan *p = pass->u->plan;
    const int run = loaded_together(p), halves = in_halves(p);
    ir_val keys[MOST_KEYS], vectors[MOST_KEYS][MOST_LOADED] = {0}, queries[MAX_STRIPS] = {0};
    /* The offset is 0. From an address that it knew, GCC would load a query for each product. */
    const ir_val from =
        ir_binary(b, IR_ADD, pass->u->queries, ir_immediate(b, IR_SHR, position, 62));
    for (int k = 0; k < pass->together; k++) {
        const ir_val at = ir_immediate(b, IR_ADD, position, k);
        keys[k] = row_in_run(b, pass->keys, ir_min(b, at, pass->last));
        prefetch_row(b, &p->key, pass->keys, keys[k]);
    }
    for (int v = 0; v < p->key.vectors; v++) {
        for (int k = 0; k < pass->together && v % run == 0; k++)
            load_key(b, p, keys[k], v, vectors[k]);
        for (int s = 0; s < p->strips; s++) {
            const int own = v >> halves;
            if (v == own << halves)
                queries[s] = own < pass->held_vectors ? pass->held[own * p->strips + s]
                                                      : load_query(pass->u, from, s, own);
            for (int k = 0; k < pass->together; k++)
                sums[k][s] = add_product(b, p, v, sums[k][s], vectors[k][v % run], queries[s]);
        }
    }
}

/* Half of the lanes then hold x's sums, and half y's. Pieces are folded until each is one key's. */
static ir_val fold(ir_builder *b, int keys, ir_val x, ir_val y)
{
    const bool pieces = 16 * keys <= b->target->vector_bytes;
    return ir_apply2(b, pieces ? PRIM_ADD_PIECES : PRIM_ADD_PAIRS, x, y);
}

/* Each pair is folded as soon as it is whole. sums[0] gets the results, at each team's start. */
static void multiply_keys(const key_pass *pass, ir_val position, ir_val (*sums)[MAX_STRIPS])
{
    ir_builder *b = pass->u->b;
    const attention_plan *p = pass->u->plan;
    for (int k = 0; k < pass->folded; k++) {
        if (k % pass->together == 0)
            multiply_together(pass, ir_immediate(b, IR_ADD, position, k), sums + k);
        for (int s = 0; s < p->strips; s += team_size(p, s)) {
            sums[k][s] = join_team(b, &sums[k][s], team_size(p, s));
            for (int keys = 2; (k + 1) % keys == 0; keys *= 2)
                sums[k + 1 - keys][s] =
                    fold(b, keys, sums[k + 1 - keys][s], sums[k + 1 - keys / 2][s]);
        }
    }
}

static void fold_all(ir_builder *b, int keys, ir_val *vectors, int count)
{
    for (int i = 0; i < count; i += 2)
        vectors[i / 2] = fold(b, keys, vectors[i], vectors[i + 1]);
}

/* From a team's stored sums of a vector of keys, `keys` in each, to a vector for each member. */
static void finish_team(const tile_update *u, ir_address stored, int keys, int size, ir_val *scores)
{
    ir_builder *b = u->b;
    int count = u->plan->lanes / keys;
    for (int i = 0; i < count; i++)
        scores[i] = load_floats(b, vectors_past(b, stored, i));
    for (; 16 * keys < u->plan->vector_bytes; count /= 2)
        fold_all(b, keys *= 2, scores, count);
    unzip(b, scores, count, __builtin_ctz((unsigned)size));
    for (; count > size; count /= 2)
        fold_all(b, keys *= 2, scores, count);
}

/* Of the pass's sums and keys. */
static int registers_used(const key_pass *pass)
{
    const attention_plan *p = pass->u->plan;
    const int keys = loaded_together(p) >> in_halves(p);
    int used = pass->together * (p->strips + keys) + SPARE_REGISTERS;
    for (int s = 0; s < p->strips; s += team_size(p, s))
        used += __builtin_ctz((unsigned)(pass->folded / pass->together));
    return used;
}

/* Keys go one by one if all queries fit in registers. Folding fewer keeps long rows' code short. */
static key_pass plan_keys(const tile_update *u)
{
    const attention_plan *p = u->plan;
    const int registers = u->b->target->registers, vectors = p->key.vectors >> in_halves(p);
    key_pass pass = {.u = u, .together = 1};
    pass.folded = p->key.vectors <= 8 ? 4 : p->key.vectors <= 32 ? 2 : 1;
    if (team_size(p, 0) > 1) /* its members are parted before any pairs are folded */
        pass.folded = (int)min_i64(pass.folded, p->lanes / 4);
    if (registers_used(&pass) + vectors * p->strips > registers)
        pass.together = pass.folded;
    while (pass.folded > 1 && registers_used(&pass) > registers) {
        if (pass.together <= 2)
            pass.folded /= 2;
        pass.together = (int)min_i64(pass.folded, 2);
    }
    const int64_t room = max_i64(registers - registers_used(&pass), 0);
    pass.held_vectors = (int)min_i64(room / p->strips, vectors);
    return pass;
}

static void score(const tile_update *u)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    key_pass pass = plan_keys(u);
    const int pitch = p->lanes / pass.folded * p->vector_bytes;
    pass.keys = row_argument(b, TILE_KEYS);
    pass.last = ir_immediate(b, IR_SUB, u->count, 1);
    for (int i = 0; i < pass.held_vectors * p->strips; i++)
        pass.held[i] = load_query(u, u->queries, i % p->strips, i / p->strips);
    const ir_val partial = ir_stack(b, (int64_t)p->strips * pitch);

    const ir_val first = ir_for(b, ir_index(b, 0), u->count, p->lanes);
    const ir_val lane = ir_for(b, ir_index(b, 0), ir_index(b, p->lanes), pass.folded);
    ir_val sums[MOST_KEYS][MAX_STRIPS] = {0};
    multiply_keys(&pass, ir_binary(b, IR_ADD, first, lane), sums);
    const ir_address slot = nth(b, partial, lane, p->vector_bytes / pass.folded);
    for (int s = 0; s < p->strips; s += team_size(p, s))
        ir_store(b, strip_of(slot, s, pitch), sums[0][s]);
    ir_end(b);

    const ir_address to = nth(b, u->scores, first, 4);
    for (int s = 0; s < p->strips; s += team_size(p, s)) {
        ir_val scores[MAX_FLOAT_LANES] = {0};
        finish_team(u, strip_of(ir_at(partial, 0), s, pitch), pass.folded, team_size(p, s), scores);
        if (in_halves(p))
            scores[0] =
                ir_binary(b, IR_MUL, scores[0], load_query(u, u->queries, s, p->key.vectors));
        for (int m = 0; m < team_size(p, s); m++)
            ir_store(b, strip_of(to, s + m, p->score_pitch), scores[m]);
    }
    ir_end(b);
}

/* Some vectors of each strip's outputs, held in variables while the tile's values pass. */
typedef struct {
    int first, width;
    ir_val sums[MAX_STRIPS][MAX_ROW_VECTORS];
} value_pass;

/* Where a mask may hide a position, a weight of zero must not meet what its cell holds. */
static void add_values(const tile_update *u, const value_pass *pass, bool skip_zeros)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    const row_run values = row_argument(b, TILE_VALUES);
    ir_val vectors[MAX_ROW_VECTORS] = {0};
    const ir_val position = ir_repeat(b, u->count);
    const ir_val value = row_in_run(b, values, position);
    prefetch_part(b, &p->value, values, value, pass->first, pass->width);
    decode_row(b, p, &p->value, value, pass->first, pass->width, vectors);
    const ir_address weights = nth(b, u->scores, position, 4);
    for (int s = 0; s < p->strips; s++) {
        const ir_address at = strip_of(weights, s, p->score_pitch);
        if (skip_zeros)
            ir_if_less(b, ir_const(b, ir_scalar(IR_U32), 0), ir_load(b, ir_scalar(IR_U32), at));
        const ir_val weight = broadcast_float(b, at);
        for (int v = 0; v < pass->width; v++)
            ir_set(b, pass->sums[s][v], ir_fma(b, weight, vectors[v], ir_get(b, pass->sums[s][v])));
        if (skip_zeros)
            ir_end(b);
    }
    ir_end(b);
}

static void add_all_values(const tile_update *u, bool skip_zeros)
{
    ir_builder *b = u->b;
    const attention_plan *p = u->plan;
    int widest = 8;
    while (widest > 1 && widest * (p->strips + 1) + 1 > b->target->registers)
        widest /= 2;
    for (value_pass pass = {0}; pass.first < p->outputs; pass.first += pass.width) {
        const int first = SUM_OUTPUTS + pass.first;
        pass.width = (int)min_i64(widest, p->outputs - pass.first);
        for (int s = 0; s < p->strips; s++)
            for (int v = 0; v < pass.width; v++)
                pass.sums[s][v] = ir_var(b, ir_floats(b, 0));
        add_values(u, &pass, skip_zeros);
        for (int s = 0; s < p->strips; s++) {
            for (int v = 0; v < pass.width; v++) {
                const ir_address at = sum_slot(u, s, first + v);
                const ir_val before = load_floats(b, at);
                ir_store(b, at, ir_binary(b, IR_ADD, ir_get(b, pass.sums[s][v]), before));
            }
        }
    }
}

static void accumulate(const tile_update *u)
{
    ir_if_less(u->b, ir_index(u->b, 0), u->masked);
    add_all_values(u, true);
    ir_else(u->b);
    add_all_values(u, false);
    ir_end(u->b);
}

const row_scheme float_rows = {store_query, mix_queries, score, accumulate, NULL};
