/* Between a field's bits and the number that they stand for. */
#include <math.h>
#include <string.h>

#include "templates/format.h"

typedef struct {
    int exponent_bits, fraction_bits;
    uint32_t largest; /* the bits of the largest finite number */
} float_shape;

static const float_shape shapes[] = {
    [FIELD_F16] = {5, 10, 0x7bff}, [FIELD_BF16] = {8, 7, 0x7f7f}, [FIELD_F32] = {8, 23, 0x7f7fffff},
    [FIELD_E4M3] = {4, 3, 0x7e},   [FIELD_UE4M3] = {4, 3, 0x7e},
};

static double power_of_two(int exponent)
{
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static int bias_of(const float_shape *shape)
{
    return (1 << (shape->exponent_bits - 1)) - 1;
}

static double float_number(const format_field *field, uint32_t bits)
{
    const float_shape *shape = &shapes[field->kind];
    const uint32_t top = 1u << (field->bits - 1), one = 1u << shape->fraction_bits;
    const uint32_t rest = bits & ~top, exponent = rest / one, fraction = rest % one;
    const double size =
        (exponent ? one + fraction : fraction) *
        power_of_two((exponent ? (int)exponent : 1) - bias_of(shape) - shape->fraction_bits);
    if (field->kind == FIELD_UE4M3)
        return bits == 0x7f ? 0 : size;
    if (rest > shape->largest && fraction)
        return (double)NAN;
    return (bits & top ? -1 : 1) * (rest > shape->largest ? HUGE_VAL : size);
}

double field_number(const format_field *field, uint32_t bits)
{
    switch (field->kind) {
    case FIELD_UNSIGNED: return bits;
    case FIELD_SIGNED: return (double)bits - (bits >> (field->bits - 1) << field->bits);
    case FIELD_SIGN: return bits ? -1 : 1;
    case FIELD_SIGNS7: return bits | (uint32_t)__builtin_parity(bits) << 7;
    case FIELD_E8M0: return power_of_two((int)bits - 127);
    default: return float_number(field, bits);
    }
}

static double clamp(double number, double low, double high)
{
    return number > high ? high : number >= low ? number : low;
}

static uint32_t float_encode(const format_field *field, double number)
{
    const float_shape *shape = &shapes[field->kind];
    const bool is_signed = field->kind != FIELD_UE4M3;
    const double size =
        clamp(is_signed ? fabs(number) : number, 0, float_number(field, shape->largest));
    const int least = 1 - bias_of(shape),
              exponent = size < power_of_two(least) ? least : ilogb(size);
    /* The leading one, or a carry out of the fraction, adds to the exponent. */
    const uint32_t steps = (uint32_t)lrint(size * power_of_two(shape->fraction_bits - exponent));
    return (((uint32_t)(exponent - least) << shape->fraction_bits) + steps) |
           (uint32_t)(is_signed && signbit(number)) << (field->bits - 1);
}

uint32_t field_encode(const format_field *field, double number)
{
    const double count = power_of_two(field->bits);
    switch (field->kind) {
    case FIELD_UNSIGNED: return (uint32_t)lrint(clamp(number, 0, field->ternary ? 2 : count - 1));
    case FIELD_SIGNED:
        return (uint32_t)lrint(clamp(number, -count / 2, count / 2 - 1)) &
               ((1u << field->bits) - 1);
    case FIELD_SIGN:
    case FIELD_SIGNS7: return number < 0;
    case FIELD_E8M0: return (uint32_t)(ilogb(clamp(number * 4 / 3, 0x1p-127, 0x1p127)) + 127);
    default: return float_encode(field, number);
    }
}
