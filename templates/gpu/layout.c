#include "templates/gpu/layout.h"

enum { LINE = 128 }; /* bytes of a cache line */

/* The largest power of two, up to `most`, that divides a count; `most` for 0. */
static int even_run(int count, int most)
{
    return (count | most) & -(count | most);
}

/* Puts a field after the `bits` used so far, if it is of that string. */
static void place(gpu_layout *l, const format_field *field, bool shared, int *bits)
{
    const weight_format *format = l->traits.format;
    slab_field *placed = &l->fields[field - format->fields];
    placed->run = even_run(format->elements / field->count, SLAB);
    if ((placed->run > CHUNK) != shared)
        return;
    placed->first = *bits;
    *bits += field->ternary ? TERNARY_BITS : (shared ? SLAB : CHUNK) / placed->run * field->bits;
}

/* The packer keeps a byte's digits or its bits, and could not put it back from both. */
static bool mixes_digits_and_bits(const weight_format *format, const format_field *code)
{
    bool of_digits[FORMAT_MAX_BYTES] = {0}, mixes = false;
    for (int i = 0; code->ternary && i < code->count; i++)
        of_digits[format->digits[code->first + i].byte] = true;
    for (const format_field *f = format->fields; f < format->fields + format->field_count; f++)
        for (int i = 0; f->plain && i < f->count * f->bits; i++)
            mixes |= of_digits[format->origins[f->first + i / f->bits][i % f->bits] / 8];
    return mixes;
}

const char *gpu_layout_derive(const weight_format *format, gpu_layout *layout)
{
    *layout = (gpu_layout){0};
    const format_traits *traits = &layout->traits;
    const char *problem = traits_derive(format, &layout->traits);
    if (problem)
        return problem;
    int own = 0;
    place(layout, traits->code, false, &own);
    for (int f = 0; f < format->field_count; f++)
        if (&format->fields[f] != traits->code)
            place(layout, &format->fields[f], false, &own);
    int shared = SLAB_CHUNKS * (own % 8);
    for (int f = 0; f < format->field_count; f++)
        place(layout, &format->fields[f], true, &shared);
    /* Four-bit indexes stay in order, as GPU_PERMUTE takes them. */
    layout->in_steps = traits->integral && !traits->point_size &&
                       !(traits->table && traits->code->bits == 4 && !traits->code->ternary);
    layout->own_bytes = own / 8;
    layout->odd_bits = own % 8;
    layout->shared_bytes = (shared + 7) / 8;
    layout->slab_bytes = PANEL_ROWS * (SLAB_CHUNKS * layout->own_bytes + layout->shared_bytes);
    const bool pads = layout->slab_bytes % LINE == 0 && layout->slab_bytes >= 16 * LINE;
    if (!traits->bare || traits->code->kind == FIELD_F16)
        layout->tail_bytes = pads ? LINE : PANEL_ROWS;
    layout->group = even_run(traits->group, CHUNK);
    layout->period = format->elements / even_run(format->elements, SLAB) * SLAB;
    if (mixes_digits_and_bits(format, traits->code))
        return "on a GPU, a byte of its ternary digits cannot hold another field too";
    if (layout->group < 8)
        return "its scales cover runs that are no multiple of 8 elements";
    if (layout->own_bytes > MAX_STRING || format_row_bytes(format, layout->period) > MAX_PERIOD ||
        layout->period / SLAB * layout->slab_bytes / PANEL_ROWS > MAX_PERIOD)
        return "on a GPU, 32 of its elements take over 160 bytes, or its blocks and runs of 128 "
               "elements start together less often than every 768 bytes";
    return NULL;
}

int gpu_part_bytes(int bytes, int offset)
{
    int part = 16;
    while (offset / part * part + part > bytes)
        part /= 2;
    return part;
}
