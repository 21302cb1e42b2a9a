/* The types and operations of a printed kernel, on the host. For gcc, which has _Float16. */
#define HOST_SHIM
#include "shim_calls.h"

typedef int8_t i8;
typedef uint8_t u8;
typedef int16_t i16;
typedef uint16_t u16;
typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef float f32;
typedef struct {
    _Alignas(8) u32 x;
    u32 y;
} u32x2;
typedef struct {
    _Alignas(16) u32 x;
    u32 y, z, w;
} u32x4;
typedef union {
    u32 bits;
    f32 real;
    i8 bytes[4];
    _Float16 halves[2];
} word;

const shim_calls *shim;

static f32 widen_F16(u32 x)
{
    return (word){x}.halves[0];
}

static f32 widen_BF16(u32 x)
{
    return (word){x << 16}.real;
}

#define widen_I8 0

static u32 pack_f16(double x, double y)
{
    return (word){.halves = {(_Float16)x, (_Float16)y}}.bits;
}

static u32 fma_f16x2(u32 x, u32 y, u32 z)
{
    return pack_f16((double)widen_F16(x) * widen_F16(y) + widen_F16(z),
                    (double)widen_F16(x >> 16) * widen_F16(y >> 16) + widen_F16(z >> 16));
}

static u32 round_bf16(f32 x)
{
    const u32 bits = (word){.real = x}.bits, rest = bits & 0xffff;
    return x != x ? 0x7fff : (bits >> 16) + (rest > 0x8000 || (rest == 0x8000 && bits >> 16 & 1));
}

static i32 dot4(word x, word y, i32 sum)
{
    for (int i = 0; i < 4; i++)
        sum += x.bytes[i] * y.bytes[i];
    return sum;
}

static u32 permute(uint64_t bytes, u32 picks)
{
    if (picks & 0x8888) /* targets disagree on those */
        __builtin_trap();
    u32 result = 0;
    for (int i = 0; i < 4; i++)
        result |= (u32)(bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

#define GLOBAL
#define LOCAL
#define CONSTANT
#define KERNEL(threads, alone)
#define SHARED(bytes) u8 *shared = shim->shared(bytes)
#define DATA static const _Alignas(16)
#define AS_FLOAT(x) (word){x}.real
#define AS_BITS(x) (word){.real = x}.bits

#define THREAD(r) r = shim->thread
#define BLOCK_X(r) r = shim->block[0]
#define BLOCK_Y(r) r = shim->block[1]
#define BLOCK_Z(r) r = shim->block[2]
#define BARRIER() shim->barrier()
#define UNIFORM(r, x) r = x
#define TO_FLOAT(r, x) r = (f32)x
#define FROM_F16(r, x) r = widen_F16(x)
#define ROUND(r, x) r = (i32)__builtin_lrintf(x)
#define FMA(r, x, y, z) r = (f32)((double)x * y + z)
#define DOT4(r, x, y, z) r = dot4((word){x}, (word){y}, z)
#define PERMUTE(r, x, y, z) r = permute((uint64_t)y << 32 | x, z)
#define POPCOUNT(r, x) r = __builtin_popcount(x)
#define PACK_BF16(r, x, y) r = round_bf16(x) | round_bf16(y) << 16
#define STREAM(r, p) r = *(u32x4 *)p
#define AWAIT_INPUTS()
#define ADMIT_NEXT()
#define KEEP_ORDER()
#define PREFETCH(x) (void)*(volatile u8 *)x
#define PACK_F16(r, x, y) r = pack_f16(x, y)
#define SUB_F16X2(r, x, y) r = fma_f16x2(y, 0xbc00bc00, x)
#define FMA_F16X2(r, x, y, z) r = fma_f16x2(x, y, z)
#define COPY(x, y) shim->copy(x, y, 16, 0)
#define COPY_COMMIT() shim->commit()
#define COPY_WAIT(x) shim->wait(x)
#define GATE_INIT(x, y) shim->gate_init(x, y)
#define GATE_ARRIVE(x) shim->gate_arrive(x, 0)
#define GATE_EXPECT(x, y) shim->gate_arrive(x, y)
#define GATE_WAIT(x, y) shim->gate_wait(x, y)
#define BULK_COPY(x, y, z, w) shim->copy(x, y, z, w)
#define YIELD_REGISTERS(x)
#define CLAIM_REGISTERS(x)

/* The vendors' built-ins. */
static u32 perm_b32(u32 high, u32 low, u32 picks)
{
    u32 nibbles = 0;
    for (int i = 0; i < 4; i++)
        nibbles |= (picks >> 8 * i & 0xf8 ? 8 : picks >> 8 * i & 7) << 4 * i;
    return permute((uint64_t)high << 32 | low, nibbles);
}

#define __shfl_sync(lanes, x, lane) shim->shuffle(x, lane)
#define __builtin_amdgcn_ds_bpermute(address, x) shim->shuffle(x, (address) / 4)
#define __builtin_amdgcn_perm perm_b32
#define __builtin_amdgcn_sdot4(x, y, z, clamp) dot4((word){x}, (word){y}, z)
#define __builtin_amdgcn_sudot4(x_signed, x, y_signed, y, z, clamp) dot4((word){x}, (word){y}, z)
#define __builtin_IB_dp4a_ss(z, x, y) dot4((word){x}, (word){y}, z)
