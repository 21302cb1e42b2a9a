/* Targets: what a kind of processor can do, and how it spells each primitive. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Operations on whole vectors that C's operators cannot say. primitives.c defines each one.
 * Their inputs are x, y and z. A lane has 32 bits unless it is said otherwise. */
typedef enum {
    PRIM_BROADCAST,    /* the 32 bits at an address, in every lane */
    PRIM_LOAD_U8,      /* one byte for each lane, zero-extended */
    PRIM_LOAD_I8,      /* the same, sign-extended */
    PRIM_LOAD_U16,     /* two bytes for each lane, zero-extended */
    PRIM_LOAD_F16,     /* one float16 for each float lane */
    PRIM_GATHER,       /* for each lane, the 32 bits that lie 4 * x bytes past an address */
    PRIM_STORE_I8,     /* each lane as a byte; the values must fit */
    PRIM_STORE_I16,    /* each lane as two bytes; the values must fit */
    PRIM_STORE_F16,    /* each float lane as the nearest float16, ties to even */
    PRIM_STORE_BF16,   /* likewise as a bfloat16; subnormals may be flushed */
    PRIM_PREFETCH,     /* a hint; the address need not be mapped */
    PRIM_PREFETCH_FAR, /* the same, for the second cache level only */
    PRIM_FMA,          /* x * y + z, fused or not */
    PRIM_TO_FLOAT,     /* int32 to float */
    PRIM_ROUND,        /* float to the nearest int32, ties to even, for magnitudes below 2^22 */
    PRIM_SQRT,         /* of zero or a normal float, to within 2 units in the last place */
    PRIM_MAX,          /* of int32 lanes that are not negative */
    PRIM_FMAX,         /* of floats; with a NaN, either operand or a NaN */
    PRIM_FMIN,         /* likewise */
    PRIM_MAX_LANES,    /* the largest int32 lane, none negative, in every lane */
    PRIM_SUM_LANES,    /* the wrapping sum of the int32 lanes, in every lane */
    PRIM_FMAX_LANES,   /* the largest float lane, in every lane */
    PRIM_FSUM_LANES,   /* the sum of the float lanes, in every lane */
    PRIM_SWAP_PAIRS,   /* lanes 1, 0, 3, 2, ... */
    PRIM_EVENS,        /* the even lanes of x, then those of y */
    PRIM_ODDS,         /* the odd ones */
    PRIM_ADD_PAIRS,    /* the float sum of those two */
    PRIM_ADD_PIECES,   /* the same, for even and odd pieces of 16 bytes */
    PRIM_PERMUTE,      /* lane y of x, modulo the lanes */
    PRIM_DOT2_U8,      /* uint8 times int8, neighbours added as int16; the sums must fit */
    PRIM_DOT2_I16,     /* int16 times int16, neighbours added as int32 */
    PRIM_DOT2_ADD,     /* x + that of y and z */
    PRIM_DOT2_BF16,    /* x + each lane's two bfloat16 y times z; subnormals may be flushed */
    PRIM_FMA_F16_LOW,  /* x + the low half of y's float16s times that of z's, in float32 */
    PRIM_FMA_F16_HIGH, /* the same with the high halves */
    PRIM_DOT4,         /* x + each lane's four uint8 y times int8 z, wrapping */
    PRIM_DOT4_I8,      /* the same with int8 y; z is never -128 */
    /* In each 16 bytes, y and z are two runs of 8 int8. x + their dot products, in the order y0 z0,
     * y0 z1, y1 z0, y1 z1. z is never -128. */
    PRIM_DOT8_2X2,
    PRIM_MERGE,      /* the bits of y where z has ones, and else those of x */
    PRIM_SIGN_I8,    /* int8 x, negated where int8 y is negative; anything where y is 0 */
    PRIM_LOOKUP,     /* byte y (0 to 15) of the same 16 bytes of x; 0 where y is negative */
    PRIM_LOOKUP_I16, /* 16-bit lane y, modulo their count, of x followed by z */
    PRIM_LOOKUP_I8,  /* the same with bytes */
    PRIM_COUNT,
    /* On tile registers, with scalars for inputs. tiles.c defines these. */
    PRIM_TILES_START = PRIM_COUNT, /* address of the shapes */
    PRIM_TILES_END,
    PRIM_TILE_ZERO,      /* tile */
    PRIM_TILE_LOAD,      /* address, stride, tile */
    PRIM_TILE_STORE,     /* likewise */
    PRIM_TILE_DOT4,      /* sum, left, right */
    PRIM_TILE_DOT2_BF16, /* likewise */
    SPELLING_COUNT,
} primitive;

/* Extended assembly. Operands are numbered: the result (or the memory written), any temporary
 * vectors, the memory read (for a gather, its address in a register), then the inputs. */
typedef struct {
    const char *text;     /* NULL: use the portable definition */
    const char *input[3]; /* a constraint for each input that is a vector */
    int temporaries;      /* up to 2 */
    bool early;           /* the result is written before the last input is read */
    const char *clobber;  /* a register that is no vector */
    const int32_t *lanes; /* a constant vector, as one more input */
    /* For a product of which a factor has one scalar in every lane. The second factor is then a
     * register that holds the scalar, and one more operand is its lane. The factors are the inputs
     * that are not tied to the result. */
    const char *by_element;
    bool short_element; /* that scalar has 16 bits, not 32 */
    /* When the last input is a PRIM_BROADCAST with no other use: its memory is passed instead. */
    const char *from_memory;
} spelling;

typedef struct jit_target {
    const char *name;
    const char *architecture; /* "x86_64" or "aarch64"; NULL for any */
    const char *features;     /* what the CPU must have, as GCC names it, between spaces */
    int vector_bytes;
    int registers;              /* vector registers */
    bool integer_fma;           /* multiplies and adds int32 lanes as cheaply as it converts them */
    bool byte_shifts;           /* shifts lanes of 8 bits */
    const char *zeroing;        /* clears operand 0 more cheaply than a copy of a zero would */
    int tile_rows;              /* of a tile register; 0 if it has none */
    const char *register_class; /* their constraint letter */
    const char *const *options; /* for the compiler, up to a NULL */
    const struct jit_target *base; /* spells what this one does not; it has the same vectors */
    spelling spellings[SPELLING_COUNT];
} jit_target;

/* Every primitive in its portable definition, on 16-byte vectors. Runs on any CPU. */
extern const jit_target target_portable;
extern const jit_target target_avx2, target_avx_vnni, target_avx512, target_avx512_vnni,
    target_avx512_vbmi, target_avx512_bf16, target_amx;
extern const jit_target target_neon, target_neon_dotprod, target_neon_fp16, target_neon_i8mm,
    target_neon_bf16;

/* For each architecture from the best to the plainest, then the portable one, then NULL. */
extern const jit_target *const target_list[];
/* NULL if there is none of that name. */
const jit_target *target_find(const char *name);
/* Whether it is for the architecture that this code was compiled for. */
bool target_is_native(const jit_target *target);
/* Whether a product can take one lane of a vector as its factor in every lane. Loading a vector of
 * factors, for ir_broadcast of each ir_lane, then beats PRIM_BROADCAST. */
bool target_takes_elements(const jit_target *target);
/* NULL if the target leaves the primitive to its portable definition. */
const spelling *target_spelling(const jit_target *target, primitive which);
