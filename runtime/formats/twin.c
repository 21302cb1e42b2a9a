/* Both formats' blocks are read into one array of values: those of the shared fields, then for each
 * point its index or its word of codes, then the signs of every 8 elements. A code is the index of
 * a level, and its top bit is the sign if there are signs. */
#include "runtime/formats/twin.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/problem.h"

enum {
    MOST_LEVELS = 16,
    BLOCKS_A_TURN = 64,
    MOST_VALUES = FORMAT_MAX_VALUES + FORMAT_MAX_ELEMENTS
};
static const double worthwhile = 0.95; /* of the compact format's time */

/* Neighbouring bits of one byte, and their place in a value. */
typedef struct {
    uint16_t byte, value;
    uint8_t shift, bits, from;
} bit_run;

typedef struct {
    bit_run *runs;
    int count, bytes;
} block_map;

typedef struct {
    uint32_t word, point;
} point_word;

struct format_twin {
    const format_traits *traits;
    format_entry *entry;
    int levels[MOST_LEVELS], level_count, width; /* of a code */
    int first_point, first_signs, value_count;
    block_map narrow, wide;
    point_word *by_point, *by_word;
    uint32_t sign_words[256]; /* the top bits of a point's codes, for its signs */
};

static int entry_of(const format_traits *t, int index)
{
    return (int)t->format->entries[t->table->first + index];
}

static int level_index(const format_twin *twin, int level)
{
    int index = 0;
    while (index < twin->level_count && twin->levels[index] != level)
        index++;
    return index;
}

/* With signs, a zero or a negative entry would make the way back ambiguous. */
static bool list_levels(format_twin *twin)
{
    const format_traits *t = twin->traits;
    bool used[256] = {false};
    for (int i = 0; i < t->point_size << t->code->bits; i++)
        used[entry_of(t, i) + 128] = true;
    for (int level = -128; level < 128; level++) {
        if (!used[level + 128])
            continue;
        if (twin->level_count == (t->sign ? MOST_LEVELS / 2 : MOST_LEVELS) ||
            (t->sign && level <= 0))
            return false;
        twin->levels[twin->level_count++] = level;
    }
    for (twin->width = 1; 1 << twin->width < twin->level_count;)
        twin->width++;
    twin->width += t->sign != NULL;
    return true;
}

static int by_word(const void *x, const void *y)
{
    const uint32_t first = ((const point_word *)x)->word, second = ((const point_word *)y)->word;
    return (first > second) - (first < second);
}

/* False if two points are the same. */
static bool list_words(format_twin *twin)
{
    const format_traits *t = twin->traits;
    const int points = 1 << t->code->bits;
    if (!(twin->by_point = calloc(2 * (size_t)points, sizeof(point_word))))
        return false;
    twin->by_word = twin->by_point + points;
    for (int point = 0; point < points; point++) {
        uint32_t word = 0;
        for (int i = 0; i < t->point_size; i++)
            word |= (uint32_t)level_index(twin, entry_of(t, point * t->point_size + i))
                    << i * twin->width;
        twin->by_point[point] = twin->by_word[point] = (point_word){word, (uint32_t)point};
    }
    for (uint32_t signs = 0; t->sign && signs < 256; signs++)
        for (int i = 0; i < t->point_size; i++)
            twin->sign_words[signs] |= (signs >> i & 1) << ((i + 1) * twin->width - 1);
    qsort(twin->by_word, (size_t)points, sizeof(point_word), by_word);
    for (int i = 1; i < points; i++)
        if (twin->by_word[i].word == twin->by_word[i - 1].word)
            return false;
    return true;
}

static bool is_shared(const format_traits *t, const format_field *field)
{
    return field != t->code && field != t->sign;
}

static bool is_sign(const format_traits *t, const expr *node)
{
    return node->op == EXPR_FIELD && &t->format->fields[node->which] == t->sign;
}

/* The traits vouch that these are the only kinds of node. */
static void write_weight(FILE *out, const format_traits *t, const expr *node)
{
    if (node->op == EXPR_TABLE) {
        fputs("level[code]", out);
    } else if (node->op == EXPR_FIELD) {
        fprintf(out, "field%d", node->which);
    } else if (node->op == EXPR_NUMBER) {
        fprintf(out, node->real ? "%.17e" : "%.0f", node->number);
    } else if (is_sign(t, node->arg[0]) || is_sign(t, node->arg[1])) {
        write_weight(out, t, node->arg[is_sign(t, node->arg[0])]);
    } else {
        fputc('(', out);
        write_weight(out, t, node->arg[0]);
        fputc(node->op == EXPR_ADD ? '+' : node->op == EXPR_SUB ? '-' : '*', out);
        write_weight(out, t, node->arg[1]);
        fputc(')', out);
    }
}

static void write_description(FILE *out, const format_twin *twin)
{
    const format_traits *t = twin->traits;
    const weight_format *format = t->format;
    const format_field *const end = format->fields + format->field_count;
    const int code_bits = format->elements * twin->width,
              unsigned_codes = 1 << (twin->width - (t->sign != NULL));
    int bits = code_bits;
    for (const format_field *field = format->fields; field < end; field++)
        bits += is_shared(t, field) ? field->count * field->bits : 0;
    fprintf(out, "format %s" TWIN_SUFFIX "\nblock %d elements %d bytes\ntable level = [",
            format->name, format->elements, (bits + 7) / 8);
    for (int code = 0; code < 1 << twin->width; code++)
        fprintf(out, "%d, ",
                (code < unsigned_codes ? 1 : -1) *
                    twin->levels[code % unsigned_codes % twin->level_count]);
    fprintf(out, "]\nfield code[%d] u%d = bits(0, %d * i, %d)\n", format->elements, twin->width,
            twin->width, twin->width);
    bits = code_bits;
    for (const format_field *field = format->fields; field < end; field++) {
        if (!is_shared(t, field))
            continue;
        fprintf(out, "field field%td[%d] %s = bits(0, %d + %d * i, %d)\n", field - format->fields,
                field->count, field->kind_name, bits, field->bits, field->bits);
        bits += field->count * field->bits;
    }
    fputs("weight = ", out);
    write_weight(out, t, format->weight);
    fputc('\n', out);
}

static bool describe(format_twin *twin)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return false;
    locale_t neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0), before = uselocale(neutral);
    write_description(out, twin);
    uselocale(before);
    freelocale(neutral);
    const bool made =
        fclose(out) == 0 && format_entry_make(text, size, "twin", &twin->entry) == BSK_OK;
    free(text);
    return made;
}

/* Each `together` values of the field become one, from value `first` on. Returns the next value. */
static int map_field(block_map *map, const weight_format *format, const format_field *field,
                     int together, int first)
{
    for (int i = 0; i < field->count; i++) {
        for (int bit = 0; bit < field->bits; bit++) {
            const int origin = format->origins[field->first + i][bit];
            const bit_run next = {(uint16_t)(origin / 8), (uint16_t)(first + i / together),
                                  (uint8_t)(origin % 8), 1,
                                  (uint8_t)(i % together * field->bits + bit)};
            bit_run *last = &map->runs[map->count ? map->count - 1 : 0];
            if (map->count && last->byte == next.byte && last->value == next.value &&
                last->shift + last->bits == next.shift)
                last->bits++;
            else
                map->runs[map->count++] = next;
        }
    }
    return first + field->count / together;
}

static bool map_allocate(block_map *map, const weight_format *format)
{
    size_t bits = 1;
    for (int f = 0; f < format->field_count; f++)
        bits += (size_t)format->fields[f].count * (size_t)format->fields[f].bits;
    *map = (block_map){.runs = calloc(bits, sizeof(bit_run)), .bytes = format->bytes};
    return map->runs;
}

static bool map_blocks(format_twin *twin)
{
    const format_traits *t = twin->traits;
    const weight_format *narrow = t->format, *wide = twin->entry->format;
    if (!map_allocate(&twin->narrow, narrow) || !map_allocate(&twin->wide, wide))
        return false;
    for (int f = 0, shared = 1; f < narrow->field_count; f++) {
        if (!is_shared(t, &narrow->fields[f]))
            continue;
        map_field(&twin->narrow, narrow, &narrow->fields[f], 1, twin->first_point);
        twin->first_point =
            map_field(&twin->wide, wide, &wide->fields[shared++], 1, twin->first_point);
    }
    map_field(&twin->wide, wide, wide->fields, t->point_size, twin->first_point);
    twin->value_count = twin->first_signs =
        map_field(&twin->narrow, narrow, t->code, 1, twin->first_point);
    if (t->sign)
        map_field(&twin->narrow, narrow, t->sign, t->sign->kind == FIELD_SIGN ? 8 : 1,
                  twin->first_signs);
    twin->value_count += narrow->elements / 8;
    return true;
}

format_twin *twin_make(const format_traits *traits)
{
    format_twin *twin = traits->kind == VALUE_GRID ? calloc(1, sizeof *twin) : NULL;
    if (!twin)
        return NULL;
    twin->traits = traits;
    if (list_levels(twin) && list_words(twin) && describe(twin) && map_blocks(twin))
        return twin;
    twin_free(twin);
    return NULL;
}

void twin_free(format_twin *twin)
{
    if (!twin)
        return;
    if (twin->entry)
        format_entry_free(twin->entry);
    free(twin->narrow.runs);
    free(twin->wide.runs);
    free(twin->by_point);
    free(twin);
}

const format_entry *twin_entry(const format_twin *twin)
{
    return twin->entry;
}

static void widen_points(const format_twin *twin, uint32_t *values)
{
    const format_traits *t = twin->traits;
    const bool parity = t->sign && t->sign->kind == FIELD_SIGNS7;
    uint32_t *points = values + twin->first_point;
    for (int p = 0; p < t->code->count; p++) {
        const int element = p * t->point_size;
        uint32_t signs = values[twin->first_signs + element / 8];
        signs |= (uint32_t)(parity & __builtin_parity(signs)) << 7;
        points[p] = twin->by_point[points[p]].word | twin->sign_words[signs >> element % 8];
    }
}

static void narrow_points(const format_twin *twin, uint32_t *values)
{
    const format_traits *t = twin->traits;
    uint32_t *points = values + twin->first_point;
    for (int p = 0; p < t->code->count; p++) {
        for (int i = 0, element = p * t->point_size; t->sign && i < t->point_size; i++, element++)
            values[twin->first_signs + element / 8] |=
                (points[p] >> ((i + 1) * twin->width - 1) & 1) << element % 8;
        const point_word *found =
            bsearch(&(point_word){points[p] & ~twin->sign_words[255]}, twin->by_word,
                    (size_t)1 << t->code->bits, sizeof *found, by_word);
        points[p] = found ? found->point : 0;
    }
}

typedef struct {
    const format_twin *twin;
    bool widen;
    const uint8_t *source;
    uint8_t *target;
} conversion;

static void convert_block(const void *work, int64_t block)
{
    const conversion *c = work;
    const format_twin *twin = c->twin;
    const block_map from = c->widen ? twin->narrow : twin->wide,
                    to = c->widen ? twin->wide : twin->narrow;
    const uint8_t *source = c->source + block * from.bytes;
    uint8_t *target = memset(c->target + block * to.bytes, 0, (size_t)to.bytes);
    uint32_t values[MOST_VALUES];
    memset(values, 0, (size_t)twin->value_count * sizeof *values);
    for (const bit_run *run = from.runs; run < from.runs + from.count; run++)
        values[run->value] |= ((uint32_t)source[run->byte] >> run->shift & ((1u << run->bits) - 1))
                              << run->from;
    (c->widen ? widen_points : narrow_points)(twin, values);
    for (const bit_run *run = to.runs; run < to.runs + to.count; run++)
        target[run->byte] |=
            (uint8_t)((values[run->value] >> run->from & ((1u << run->bits) - 1)) << run->shift);
}

void twin_convert(thread_pool *pool, const format_twin *twin, bool widen, const uint8_t *source,
                  uint8_t *target, int64_t blocks) // NOLINT(readability-non-const-parameter)
{
    pool_for(pool, blocks, BLOCKS_A_TURN, convert_block,
             &(conversion){twin, widen, source, target});
}

shape_entry *twin_shape(bsk_context *context, const shape_entry *shape)
{
    const format_entry *format = shape->key.formats[0];
    const double allowed = format->format->bytes * (1 + context->params.growth / 100);
    bsk_shape wide = shape_in_public(&shape->key, 1);
    shape_entry *entry;
    if (!format->twin || wide.operation != BSK_MATMUL || format->twin->wide.bytes > allowed)
        return NULL;
    wide.format = format->twin->entry->format->name;
    return !find_shape(context, &wide, &entry) && entry->key.formats[0] == format->twin->entry
               ? entry
               : NULL;
}

shape_entry *twin_if_faster(bsk_context *context, shape_entry *shape)
{
    shape_entry *wide = twin_shape(context, shape);
    if (!wide)
        return NULL;
    const double seconds = problem_look_up(context, wide, 0, 1).record.seconds;
    return seconds > 0 &&
                   seconds < worthwhile * problem_look_up(context, shape, 0, 1).record.seconds
               ? wide
               : NULL;
}
