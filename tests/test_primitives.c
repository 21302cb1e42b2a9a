/* Each primitive, in each target's spelling and in its portable definition, against plain C. */
#include <math.h>

#include "jit/math.h"
#include "tests/support.h"

enum { FLOAT16S = 1 << 16, SAMPLED_LANES = 4096, ADDRESS_OFFSET = 3 };

typedef union {
    int8_t i8[IR_MAX_LANES];
    uint8_t u8[IR_MAX_LANES];
    int16_t i16[IR_MAX_LANES / 2];
    uint16_t u16[IR_MAX_LANES / 2];
    int32_t i32[IR_MAX_LANES / 4];
    uint32_t u32[IR_MAX_LANES / 4];
    float f32[IR_MAX_LANES / 4];
} vector;

/* A primitive that reads memory has it in `in[0]`; one that writes memory, in `out`. */
typedef struct {
    vector in[3], out;
} operands;

static float from_float16(uint16_t bits)
{
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                      : ldexpf((float)fraction, -24);
    return bits >> 15 ? -size : size;
}

/* Searches the sorted magnitudes. Infinity stands where the next one would be. */
static uint16_t to_float16(float x)
{
    const float size = fabsf(x);
    uint16_t below = 0;
    for (int bit = 0x4000; bit; bit /= 2)
        if ((below | bit) < 0x7c00 && from_float16((uint16_t)(below | bit)) <= size)
            below |= (uint16_t)bit;
    const float above = below == 0x7bff ? 65536 : from_float16(below + 1);
    const float middle = (from_float16(below) + above) / 2;
    return (uint16_t)(below + (size > middle || (size == middle && below % 2)) +
                      (signbit(x) ? 0x8000 : 0));
}

static float from_bfloat16(uint16_t bits)
{
    return (vector){.u32 = {(uint32_t)bits << 16}}.f32[0];
}

static uint16_t to_bfloat16(float x)
{
    vector rounded;
    reference_round_floats(&x, 1, 8, rounded.f32);
    return rounded.u16[1];
}

/* Often at an end of the range. */
static int edgy_between(int low, int high)
{
    const int pick = random_between(0, 7);
    return pick == 0 ? low : pick == 1 ? high : random_between(low, high);
}

static int32_t dot2_u8(const vector *in, int at)
{
    return in[0].u8[at] * in[1].i8[at] + in[0].u8[at + 1] * in[1].i8[at + 1];
}

/* Brings one 32-bit lane of random inputs within the contract. */
static void constrain(primitive which, vector *in, int lane, int serial)
{
    switch (which) {
    case PRIM_LOAD_F16: in[0].u16[lane] = (uint16_t)serial; break;
    case PRIM_STORE_I8: in[0].i32[lane] = edgy_between(INT8_MIN, INT8_MAX); break;
    case PRIM_STORE_I16: in[0].i32[lane] = edgy_between(INT16_MIN, INT16_MAX); break;
    case PRIM_GATHER: in[0].i32[lane] = random_between(0, 15); break;
    case PRIM_STORE_F16: /* around each float16 and each tie */
        in[0].f32[lane] = from_float16((uint16_t)serial);
        if (!isfinite(in[0].f32[lane]))
            in[0].f32[lane] = serial % 2 ? -INFINITY : 1e9f;
        else
            in[0].u32[lane] += (uint32_t)(0x1000 * random_between(0, 1) + random_between(0, 1));
        break;
    case PRIM_STORE_BF16: /* normal, and often a tie */
        in[0].f32[lane] = ldexpf((float)edgy_between(-1023, 1023), random_between(-120, 118));
        break;
    case PRIM_SQRT:
        in[0].f32[lane] = ldexpf((float)edgy_between(0, 1 << 24), random_between(-126, 100));
        break;
    case PRIM_FMAX:
    case PRIM_FMIN:
    case PRIM_FMAX_LANES:
        for (int i = 0; i < 2; i++)
            if (isnan(in[i].f32[lane]))
                in[i].f32[lane] = copysignf(INFINITY, in[i].f32[lane]);
        break;
    case PRIM_DOT2_BF16: /* exact sums, so that their order makes no difference */
        for (int i = 0; i < 4; i++)
            in[1 + i / 2].u16[2 * lane + i % 2] =
                (vector){.f32 = {(float)edgy_between(1, 255)}}.u16[1];
        /* fall through */
    case PRIM_FSUM_LANES: in[0].f32[lane] = (float)edgy_between(-99999, 99999); break;
    case PRIM_FMA_F16_LOW:
    case PRIM_FMA_F16_HIGH: /* the products are exact */
        in[0].f32[lane] = ldexpf((float)edgy_between(-4095, 4095), random_between(-12, 12));
        break;
    case PRIM_SIGN_I8: in[1].u32[lane] |= 0x01010101; break;
    case PRIM_ADD_PAIRS:
    case PRIM_ADD_PIECES:
    case PRIM_FMA: /* exact products, so that fusing makes no difference */
        for (int i = 0; i < 3; i++)
            in[i].f32[lane] = ldexpf((float)edgy_between(-4095, 4095), random_between(-12, 12));
        break;
    case PRIM_ROUND:
        in[0].f32[lane] =
            ldexpf((float)edgy_between(1 - (1 << 23), (1 << 23) - 1), -random_between(1, 26));
        break;
    case PRIM_MAX:
    case PRIM_MAX_LANES:
        for (int i = 0; i < 2; i++)
            in[i].u32[lane] >>= random_between(1, 3);
        break;
    case PRIM_DOT2_U8:
        for (int at = 4 * lane; at < 4 * lane + 4; at += 2)
            while (dot2_u8(in, at) < INT16_MIN || dot2_u8(in, at) > INT16_MAX)
                random_fill(&in[1].i8[at], 2);
        break;
    case PRIM_DOT4_I8:
    case PRIM_DOT8_2X2:
        for (int i = 4 * lane; i < 4 * lane + 4; i++) {
            in[1].i8[i] = (int8_t)edgy_between(-128, 127);
            in[2].i8[i] = (int8_t)edgy_between(-127, 127);
        }
        break;
    case PRIM_LOOKUP:
        for (int i = 4 * lane; i < 4 * lane + 4; i++)
            in[1].u8[i] &= in[1].i8[i] < 0 ? 255 : 15;
        break;
    default: break;
    }
}

/* The meaning of each primitive, for one 32-bit lane: here those of floats and of sums. */
static void evaluate_more(primitive which, const vector *in, int lanes, int lane, vector *out)
{
    const vector *x = &in[0], *y = &in[1], *z = &in[2];
    out->u32[lane] = x->u32[lane];
    switch (which) {
    case PRIM_SQRT: out->f32[lane] = sqrtf(x->f32[lane]); break;
    case PRIM_FMAX: out->f32[lane] = fmaxf(x->f32[lane], y->f32[lane]); break;
    case PRIM_FMIN: out->f32[lane] = fminf(x->f32[lane], y->f32[lane]); break;
    case PRIM_FMAX_LANES:
        for (int i = 0; i < lanes; i++)
            out->f32[lane] = fmaxf(out->f32[lane], x->f32[i]);
        break;
    case PRIM_FSUM_LANES:
        for (int i = 0; i < lanes; i++)
            out->f32[lane] += i == lane ? 0 : x->f32[i];
        break;
    case PRIM_SWAP_PAIRS: out->u32[lane] = x->u32[lane ^ 1]; break;
    case PRIM_EVENS:
    case PRIM_ODDS:
        out->u32[lane] = in[2 * lane / lanes].u32[2 * lane % lanes + (which == PRIM_ODDS)];
        break;
    case PRIM_ADD_PAIRS:
    case PRIM_ADD_PIECES: {
        const int run = which == PRIM_ADD_PAIRS ? 1 : 4, even = 2 * lane - lane % run;
        out->f32[lane] =
            in[even / lanes].f32[even % lanes] + in[(even + run) / lanes].f32[(even + run) % lanes];
        break;
    }
    case PRIM_DOT2_ADD:
        for (int i = 2 * lane; i < 2 * lane + 2; i++)
            out->u32[lane] += (uint32_t)(y->i16[i] * z->i16[i]);
        break;
    case PRIM_DOT2_BF16:
        for (int i = 2 * lane; i < 2 * lane + 2; i++)
            out->f32[lane] += from_bfloat16(y->u16[i]) * from_bfloat16(z->u16[i]);
        break;
    case PRIM_FMA_F16_LOW:
    case PRIM_FMA_F16_HIGH: {
        const int i = lane + (which == PRIM_FMA_F16_HIGH) * lanes;
        out->f32[lane] += from_float16(y->u16[i]) * from_float16(z->u16[i]);
        break;
    }
    case PRIM_DOT4:
    case PRIM_DOT4_I8:
        for (int i = 4 * lane; i < 4 * lane + 4; i++)
            out->u32[lane] += (uint32_t)((which == PRIM_DOT4 ? y->u8[i] : y->i8[i]) * z->i8[i]);
        break;
    case PRIM_DOT8_2X2:
        for (int i = lane / 4 * 16; i < lane / 4 * 16 + 8; i++)
            out->u32[lane] += (uint32_t)(y->i8[i + lane % 4 / 2 * 8] * z->i8[i + lane % 2 * 8]);
        break;
    default: EXPECT(false, "this test needs the meaning of %s", primitives[which].name);
    }
}

static void evaluate(primitive which, const vector *in, int lanes, int lane, vector *out)
{
    const vector *x = &in[0], *y = &in[1];
    const int half = 2 * lane;
    switch (which) {
    case PRIM_BROADCAST: out->u32[lane] = x->u32[0]; break;
    case PRIM_LOAD_U8: out->u32[lane] = x->u8[lane]; break;
    case PRIM_LOAD_I8: out->i32[lane] = (int32_t)x->i8[lane]; break;
    case PRIM_LOAD_U16: out->u32[lane] = x->u16[lane]; break;
    case PRIM_LOAD_F16: out->f32[lane] = from_float16(x->u16[lane]); break;
    case PRIM_STORE_I8: out->i8[lane] = (int8_t)x->i32[lane]; break;
    case PRIM_STORE_I16: out->i16[lane] = (int16_t)x->i32[lane]; break;
    case PRIM_GATHER: out->u32[lane] = y->u32[x->i32[lane]]; break;
    case PRIM_STORE_F16: out->u16[lane] = to_float16(x->f32[lane]); break;
    case PRIM_STORE_BF16: out->u16[lane] = to_bfloat16(x->f32[lane]); break;
    case PRIM_PREFETCH:
    case PRIM_PREFETCH_FAR: break;
    case PRIM_FMA: out->f32[lane] = fmaf(x->f32[lane], y->f32[lane], in[2].f32[lane]); break;
    case PRIM_TO_FLOAT: out->f32[lane] = (float)x->i32[lane]; break;
    case PRIM_ROUND: out->i32[lane] = (int32_t)lrintf(x->f32[lane]); break;
    case PRIM_MAX: out->i32[lane] = (int32_t)max_i64(x->i32[lane], y->i32[lane]); break;
    case PRIM_MAX_LANES:
        for (int i = 0; i < lanes; i++)
            out->i32[lane] = (int32_t)max_i64(i ? out->i32[lane] : 0, x->i32[i]);
        break;
    case PRIM_SUM_LANES:
        for (int i = 0; i < lanes; i++)
            out->u32[lane] = (i ? out->u32[lane] : 0) + x->u32[i];
        break;
    case PRIM_DOT2_U8:
        for (int i = half; i < half + 2; i++)
            out->i16[i] = (int16_t)dot2_u8(in, 2 * i);
        break;
    case PRIM_DOT2_I16:
        out->u32[lane] = (uint32_t)(x->i16[half] * y->i16[half]) +
                         (uint32_t)(x->i16[half + 1] * y->i16[half + 1]);
        break;
    case PRIM_SIGN_I8:
        for (int i = 4 * lane; i < 4 * lane + 4; i++)
            out->u8[i] = (uint8_t)(x->i8[i] * ((y->i8[i] > 0) - (y->i8[i] < 0)));
        break;
    case PRIM_LOOKUP:
        for (int i = 4 * lane; i < 4 * lane + 4; i++)
            out->u8[i] = y->i8[i] < 0 ? 0 : x->u8[i / 16 * 16 + y->i8[i]];
        break;
    case PRIM_PERMUTE: out->u32[lane] = x->u32[y->u32[lane] % (uint32_t)lanes]; break;
    case PRIM_LOOKUP_I16:
        for (int i = half; i < half + 2; i++)
            out->u16[i] = (y->u16[i] & 2 * lanes ? &in[2] : x)->u16[y->u16[i] % (2 * lanes)];
        break;
    case PRIM_MERGE:
        out->u32[lane] = (x->u32[lane] & ~in[2].u32[lane]) | (y->u32[lane] & in[2].u32[lane]);
        break;
    case PRIM_LOOKUP_I8:
        for (int i = 4 * lane; i < 4 * lane + 4; i++)
            out->u8[i] = (y->u8[i] & 4 * lanes ? &in[2] : x)->u8[y->u8[i] % (4 * lanes)];
        break;
    default: evaluate_more(which, in, lanes, lane, out);
    }
}

static void build_caller(ir_builder *b, primitive which)
{
    const primitive_info *info = &primitives[which];
    ir_function(b, info->name);
    const ir_val base = ir_arg(b, IR_PTR, 0);
    const ir_address out = ir_at(base, offsetof(operands, out));
    ir_val in[3] = {{0}};
    for (int i = 0; i < info->inputs; i++)
        in[i] = ir_load(b, ir_vector(b, info->input[i]), ir_at(base, i * (int64_t)sizeof(vector)));
    ir_address at = {0};
    if (info->memory != MEMORY_NONE)
        at = ir_at(ir_arg(b, IR_PTR, 1), ADDRESS_OFFSET);
    const ir_val result = ir_primitive(b, which, at, in);
    if (info->memory != MEMORY_WRITE && info->memory != MEMORY_HINT)
        ir_store(b, out, result);
    ir_end(b);
}

/* Memory operands end at a guard page, and a hint points into it. */
static void call(kernel_function *function, const primitive_info *info, int lanes, uint8_t *guard,
                 operands *o)
{
    const size_t size = info->lane_bytes ? (size_t)info->lane_bytes * (size_t)lanes : 4;
    uint8_t *memory = info->memory == MEMORY_HINT ? guard : guard - size;
    if (info->memory == MEMORY_TABLE)
        memory = o->in[1].u8;
    if (info->memory == MEMORY_READ)
        memcpy(memory, o->in, size);
    function((kernel_arg[]){{.pointer = o}, {.pointer = memory - ADDRESS_OFFSET}});
    if (info->memory == MEMORY_WRITE)
        memcpy(&o->out, memory, size);
}

static void check_primitive(const jit_target *target, const code_module *module, primitive which,
                            uint8_t *guard)
{
    const primitive_info *info = &primitives[which];
    kernel_function *function = module_function(module, info->name);
    const int lanes = target->vector_bytes / 4;
    const bool all = full_run() || which == PRIM_LOAD_F16 || which == PRIM_STORE_F16;
    for (int round = 0; round < (all ? FLOAT16S : SAMPLED_LANES) / lanes; round++) {
        operands o;
        for (size_t i = 0; i < sizeof o / sizeof(vector); i++)
            for (int lane = 0; lane < COUNT(o.out.u32); lane++)
                (i < 3 ? &o.in[i] : &o.out)->u32[lane] = (uint32_t)random_bits(&test_random);
        vector expected = o.out;
        for (int lane = 0; lane < lanes; lane++)
            constrain(which, o.in, lane, round * lanes + lane);
        for (int lane = 0; lane < lanes; lane++)
            evaluate(which, o.in, lanes, lane, &expected);
        call(function, info, lanes, guard, &o);
        for (int lane = 0; lane < COUNT(o.out.u32); lane++)
            EXPECT(
                labs((long)o.out.u32[lane] - expected.u32[lane]) <= (which == PRIM_SQRT ? 2 : 0) ||
                    (info->result == IR_F32 && isnan(o.out.f32[lane]) && isnan(expected.f32[lane])),
                "%s on %s, %s: lane %d is %08x, not %08x", info->name, target->name,
                target_spelling(target, which) ? "spelled" : "portable", lane, o.out.u32[lane],
                expected.u32[lane]);
    }
}

static void check_target(const jit_target *target)
{
    ir_builder b;
    ir_init(&b, target);
    for (primitive which = 0; which < PRIM_COUNT; which++)
        build_caller(&b, which);
    code_module module = load_module(&b);
    guarded_buffer memory;
    EXPECT_OK(guarded_allocate(&memory, 2 * sizeof(vector)));
    for (primitive which = 0; which < PRIM_COUNT; which++)
        check_primitive(target, &module, which, memory.bytes + 2 * sizeof(vector));
    buffer_release(&memory.pages);
    module_unload(&module);
}

static void spellings_match_plain_c(void **state)
{
    for (int i = 0; runnable_target(i); i++)
        if (runnable_target(i) != &target_portable)
            check_target(runnable_target(i));
}

static void portable_definitions_match_at_every_width(void **state)
{
    for (int i = 0; runnable_target(i); i++) {
        jit_target unspelled = *runnable_target(i);
        if (i > 0 && unspelled.base) /* which has the same vectors */
            continue;
        unspelled.base = NULL;
        memset(unspelled.spellings, 0, sizeof unspelled.spellings);
        check_target(&unspelled);
    }
}

static void exponentials_are_close(void **state)
{
    ir_builder b;
    ir_init(&b, &target_portable);
    ir_function(&b, "exp");
    const ir_val lanes = ir_arg(&b, IR_PTR, 0);
    const ir_val x = ir_read(&b, PRIM_BROADCAST, ir_at(lanes, 0));
    ir_store(&b, ir_at(lanes, 16), ir_exp(&b, x));

    ir_end(&b);
    code_module module = load_module(&b);
    for (int i = -9000; i <= 9000; i++) {
        vector v = {.f32 = {i == -9000 ? -INFINITY : (float)i / 100}};
        module_function(&module, "exp")((kernel_arg[]){{.pointer = &v}});
        const double got = (double)v.f32[4], wanted = exp((double)v.f32[0]);
        EXPECT(i < -8770  ? got == 0
               : i > 8840 ? isinf(got)
                          : i < -8700 || i > 8830 || fabs(got / wanted - 1) < 3e-7,
               "e^%g is %g", (double)v.f32[0], got);
    }
    module_unload(&module);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_match_plain_c),
        cmocka_unit_test(exponentials_are_close),
        cmocka_unit_test(portable_definitions_match_at_every_width),
    };
    return RUN_TESTS(tests);
}
