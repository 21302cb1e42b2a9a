/* Each primitive, in each target's spelling and in its portable definition, against plain C. */
#include <math.h>

#include "jit/primitives.h"
#include "tests/support.h"

enum { ROUNDS = 1 << 14, ADDRESS_OFFSET = 3 };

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
    case PRIM_LOOKUP:
        for (int i = 4 * lane; i < 4 * lane + 4; i++)
            in[1].u8[i] &= in[1].i8[i] < 0 ? 255 : 15;
        break;
    default: break;
    }
}

/* The meaning of each primitive, for one 32-bit lane. */
static void evaluate(primitive which, const vector *in, int lanes, int lane, vector *out)
{
    const vector *x = &in[0], *y = &in[1];
    const int half = 2 * lane;
    switch (which) {
    case PRIM_BROADCAST: out->u32[lane] = x->u32[0]; break;
    case PRIM_LOAD_U8: out->u32[lane] = x->u8[lane]; break;
    case PRIM_LOAD_U16: out->u32[lane] = x->u16[lane]; break;
    case PRIM_LOAD_F16: out->f32[lane] = from_float16(x->u16[lane]); break;
    case PRIM_STORE_I8: out->i8[lane] = (int8_t)x->i32[lane]; break;
    case PRIM_STORE_I16: out->i16[lane] = (int16_t)x->i32[lane]; break;
    case PRIM_PREFETCH: break;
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
    default: EXPECT(false, "this test needs the meaning of %s", primitives[which].name);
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
    if (info->memory == MEMORY_NONE || info->memory == MEMORY_READ)
        ir_store(b, out, result);
    ir_end(b);
}

/* Memory operands end at a guard page, and a hint points into it. */
static void call(kernel_function *function, const primitive_info *info, int lanes, uint8_t *guard,
                 operands *o)
{
    const size_t size = info->lane_bytes ? (size_t)info->lane_bytes * (size_t)lanes : 4;
    uint8_t *memory = info->memory == MEMORY_HINT ? guard : guard - size;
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
    for (int round = 0; round < ROUNDS; round++) { /* enough for every float16, at 4 lanes */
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
                o.out.u32[lane] == expected.u32[lane] ||
                    (info->result == IR_F32 && isnan(o.out.f32[lane]) && isnan(expected.f32[lane])),
                "%s on %s, %s: lane %d is %08x, not %08x", info->name, target->name,
                target->spellings[which].text ? "spelled" : "portable", lane, o.out.u32[lane],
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
    for (int i = 1; runnable_target(i); i++)
        check_target(runnable_target(i));
    assert_ptr_equal(runnable_target(0), &target_portable);
}

static void portable_definitions_match_at_every_width(void **state)
{
    for (int i = 0; runnable_target(i); i++) {
        jit_target unspelled = *runnable_target(i);
        memset(unspelled.spellings, 0, sizeof unspelled.spellings);
        check_target(&unspelled);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_match_plain_c),
        cmocka_unit_test(portable_definitions_match_at_every_width),
    };
    return RUN_TESTS(tests);
}
