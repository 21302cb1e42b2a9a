/* Targets: what a kind of processor can do, and how it spells each primitive. */
#pragma once

/* Operations on whole vectors that C's operators cannot say. primitives.c defines each one. */
typedef enum {
    PRIM_BROADCAST, /* the 32 bits at an address, in every lane */
    PRIM_LOAD_U8,   /* one byte for each 32-bit lane, zero-extended */
    PRIM_LOAD_U16,  /* two bytes for each 32-bit lane, zero-extended */
    PRIM_LOAD_F16,  /* one float16 for each float lane */
    PRIM_STORE_I8,  /* each 32-bit lane as a byte; the values must fit */
    PRIM_STORE_I16, /* each 32-bit lane as two bytes; the values must fit */
    PRIM_PREFETCH,  /* a hint; the address need not be mapped */
    PRIM_FMA,       /* x * y + z, fused or not */
    PRIM_TO_FLOAT,  /* int32 to float */
    PRIM_ROUND,     /* float to the nearest int32, ties to even, for magnitudes below 2^22 */
    PRIM_MAX,       /* of int32 lanes that are not negative */
    PRIM_MAX_LANES, /* the largest int32 lane, none negative, in every lane */
    PRIM_SUM_LANES, /* the wrapping sum of the int32 lanes, in every lane */
    PRIM_DOT2_U8,   /* uint8 times int8, neighbours added as int16; the sums must fit */
    PRIM_DOT2_I16,  /* int16 times int16, neighbours added as int32 */
    PRIM_SIGN_I8,   /* int8 x times the sign (-1, 0, 1) of int8 y, wrapping */
    PRIM_LOOKUP,    /* byte y (0 to 15) of the same 16 bytes of x; 0 where y is negative */
    PRIM_COUNT,
} primitive;

/* Extended assembly. Operands are numbered: the result (or the memory written), a temporary vector
 * if there is one, then the inputs. */
typedef struct {
    const char *text;     /* NULL: use the portable definition */
    const char *input[3]; /* a constraint for each input that is a vector */
    int temporaries;      /* 0 or 1 */
} spelling;

typedef struct {
    const char *name;
    int vector_bytes;
    int registers;              /* vector registers */
    const char *register_class; /* their constraint letter */
    const char *const *options; /* for the compiler, up to a NULL */
    spelling spellings[PRIM_COUNT];
} jit_target;

/* Every primitive in its portable definition, on 16-byte vectors. Runs on any CPU. */
extern const jit_target target_portable;
/* AVX2 with FMA and F16C. */
extern const jit_target target_avx2;

/* NULL if there is none of that name. */
const jit_target *target_find(const char *name);
