#include "tests/gpu/shim_matrix.h"

#include <stddef.h>
#include <string.h>

enum { DEPTH = 16, MOST = 32 };

typedef struct {
    int row, col;
} cell;

/* Each function says where element i of a lane is. */
typedef struct {
    const char *target; /* the start of its name */
    int bits;           /* of an element of A or B */
    int lanes, a_elements, b_elements;
    bool weights_are_b;
    cell (*a)(int lane, int i), (*b)(int lane, int i), (*c)(int lane, int i);
} instruction;

/* PTX: mma.m16n8k16 */
static cell mma_a(int lane, int i)
{
    return (cell){lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8};
}

static cell mma_b(int lane, int i)
{
    return (cell){lane % 4 * 2 + i % 2 + i / 2 * 8, lane / 4};
}

static cell mma_c(int lane, int i)
{
    return (cell){lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2};
}

/* CDNA: V_MFMA_F32_16X16X16. RDNA 4 has two such runs of the depth in a lane. */
static cell mfma_a(int lane, int i)
{
    return (cell){lane % 16, lane / 16 * 4 + i % 4 + i / 4 * 8};
}

static cell mfma_b(int lane, int i)
{
    return (cell){mfma_a(lane, i).col, lane % 16};
}

static cell eight_rows(int lane, int i)
{
    return (cell){lane / 16 * 8 + i, lane % 16};
}

/* RDNA 3: V_WMMA_F32_16X16X16, in waves of 32 */
static cell rdna3_a(int lane, int i)
{
    return (cell){lane % 16, i};
}

static cell lane_is_column(int lane, int i)
{
    return (cell){i, lane % 16};
}

static cell rdna3_c(int lane, int i)
{
    return (cell){2 * i + lane / 16, lane % 16};
}

/* Intel: matrix_mad_k16, in sub-groups of 8 */
static cell dpas_a(int lane, int i)
{
    return (cell){i / 2, 2 * lane + i % 2};
}

/* The same for bytes: mma.m16n8k32, AMD's I32_16X16X16 and I32_16X16X32, and matrix_mad_k32 */
static cell mma_i8_a(int lane, int i)
{
    return (cell){lane / 4 + i / 4 % 2 * 8, lane % 4 * 4 + i % 4 + i / 8 * 16};
}

static cell mma_i8_b(int lane, int i)
{
    return (cell){lane % 4 * 4 + i % 4 + i / 4 * 16, lane / 4};
}

static cell eight_bytes_a(int lane, int i)
{
    return (cell){lane % 16, lane / 16 * 8 + i};
}

static cell dpas_i8_a(int lane, int i)
{
    return (cell){i / 4, 4 * lane + i % 4};
}

static const instruction instructions[] = {
    {"sm_", 16, 32, 8, 4, false, mma_a, mma_b, mma_c},
    {"gfx9", 16, 64, 4, 4, true, mfma_a, mfma_b, mfma_b},
    {"gfx11", 16, 32, 16, 16, true, rdna3_a, lane_is_column, rdna3_c},
    {"gfx12", 16, 32, 8, 8, true, mfma_a, mfma_b, eight_rows},
    {"dg2", 16, 8, 16, 16, true, dpas_a, lane_is_column, lane_is_column},
    {"sm_", 8, 32, 16, 8, false, mma_i8_a, mma_i8_b, mma_c},
    {"gfx90a", 8, 64, 4, 4, true, mfma_a, mfma_b, mfma_b},
    {"gfx942", 8, 64, 8, 8, true, eight_bytes_a, eight_rows, mfma_b},
    {"gfx11", 8, 32, 16, 16, true, rdna3_a, lane_is_column, rdna3_c},
    {"gfx12", 8, 32, 8, 8, true, eight_bytes_a, eight_rows, eight_rows},
    {"dg2", 8, 8, 32, 32, true, dpas_i8_a, lane_is_column, lane_is_column},
};

typedef struct {
    float at[MOST][MOST];
    bool known[MOST][MOST];
} matrix;

static bool gather(const shim_operands *const *lanes, int lane_count, int first, int elements,
                   cell (*place)(int lane, int i), matrix *m)
{
    bool agree = true;
    for (int lane = 0; lane < lane_count; lane++) {
        for (int i = 0; i < elements; i++) {
            const cell c = place(lane, i);
            const shim_operands *own = lanes[lane];
            const float value = own->widen
                                    ? own->widen(own->words[(first + i) / 2] >> i % 2 * 16)
                                    : (float)(int8_t)(own->words[(first + i) / 4] >> i % 4 * 8);
            agree &= !m->known[c.row][c.col] ||
                     !(m->at[c.row][c.col] < value || m->at[c.row][c.col] > value);
            m->known[c.row][c.col] = true;
            m->at[c.row][c.col] = value;
        }
    }
    return agree;
}

static void accumulate(const instruction *in, const shim_operands *const *lanes, int first,
                       int count, const matrix *a, const matrix *b)
{
    for (int lane = 0; lane < in->lanes; lane++) {
        for (int i = 0; i < count; i++) {
            const cell c = in->c(lane, i);
            float sum = 0;
            for (int k = 0; k < DEPTH * 16 / in->bits; k++)
                sum += a->at[c.row][k] * b->at[k][c.col];
            if (in->bits == 16)
                *(float *)lanes[lane]->sums[first + i] += sum;
            else
                *(uint32_t *)lanes[lane]->sums[first + i] += (uint32_t)(int32_t)sum;
        }
    }
}

/* wgmma: a wave's A and D are those of mma, with D repeated for each 8 columns. B is made of core
 * matrices of 8 columns by 8 of the depth, at the distances that the printer's descriptor gives. */
static void multiply_warpgroup(const shim_operands *const *lanes)
{
    enum { STEPS = 8, ALONG_DEPTH = 128, ALONG_COLUMNS = 2048 };
    for (int step = 0; step < STEPS; step++) {
        matrix a = {0}, b = {0};
        gather(lanes, 32, 8 * step, 8, mma_a, &a);
        for (int first = 0; first < lanes[0]->count; first += 4) {
            for (int i = 0; i < 8 * DEPTH; i++) {
                const int k = i / 8, col = i % 8;
                const int offset = first / 4 * ALONG_COLUMNS + (2 * step + k / 8) * ALONG_DEPTH +
                                   16 * col + k % 8 * 2;
                uint16_t half;
                memcpy(&half, lanes[0]->activations + offset, sizeof half);
                b.at[k][col] = lanes[0]->widen(half);
            }
            accumulate(instructions, lanes, first, 4, &a, &b);
        }
    }
}

/* As CDNA 2 does. The bits 0x3c00 are 1 as a float16, and less as a bfloat16. */
static void flush_subnormals(matrix *m, float least)
{
    for (int i = 0; i < MOST * MOST; i++)
        if (m->at[i / MOST][i % MOST] < least && m->at[i / MOST][i % MOST] > -least)
            m->at[i / MOST][i % MOST] = 0;
}

bool shim_multiply(const char *target, const shim_operands *const *lanes)
{
    if (lanes[0]->activations) {
        multiply_warpgroup(lanes);
        return true;
    }
    const instruction *in = instructions;
    while (strncmp(target, in->target, strlen(in->target)) != 0 ||
           in->bits != (lanes[0]->widen ? 16 : 8))
        in++;
    matrix a = {0}, b = {0};
    if (!gather(lanes, in->lanes, in->weights_are_b * in->b_elements, in->a_elements, in->a, &a) ||
        !gather(lanes, in->lanes, !in->weights_are_b * in->a_elements, in->b_elements, in->b, &b))
        return false;
    for (int i = 0; i < 2 && lanes[0]->widen && strcmp(target, "gfx90a") == 0; i++)
        flush_subnormals(i ? &a : &b, lanes[0]->widen(0x3c00) < 1 ? 0x1p-126f : 0x1p-14f);
    accumulate(in, lanes, 0, lanes[0]->count, &a, &b);
    return true;
}
