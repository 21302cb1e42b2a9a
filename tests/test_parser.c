/* The description language: what it means, and how it reports mistakes. */
#include <ctype.h>
#include <math.h>

#include "tests/support.h"

#define HEAD "format t\nblock 4 elements 4 bytes\n"
#define CODE "field c[4] u8 = u8(i)\n"

static void expect_mistake(const char *text, size_t size, const char *place, const char *words)
{
    format_error error;
    EXPECT(!format_parse(text, size, &error), "this parses:\n%.200s", text);
    EXPECT_WORDS(error.text, words);
    EXPECT(strncmp(error.text, place, strlen(place)) == 0, "\"%s\" is not at %s", error.text,
           place);
}

static void mistakes_have_a_place_and_a_cause(void **state)
{
    static const char *const cases[][3] = {
        {"", "1:1:", "expected 'format', found 'end of file'"},
        {"format t\nblock 0 elements", "2:7:", "from 1 to 1024"},
        {"format t\r\nblock 4 elements 4097 bytes", "2:18:", "from 1 to 4096"},
        {HEAD "field c[4] u8 = u8(i + 1)\nweight = c",
         "3:17:", "i = 3 this reads outside the block"},
        {HEAD "field c[4] u8 = u8(i - 1)\nweight = c",
         "3:17:", "i = 0 this reads outside the block"},
        {HEAD "field c[4] u8 = u8(3 / i)\nweight = c", "3:22:", "divide by zero"},
        {HEAD CODE "weight = 7 % c", "4:12:", "divide by zero"},
        {HEAD "field c[4] u4 = u8(i)\nweight = c", "3:17:", "255, which is outside its 4 bits"},
        {HEAD "field c[4] u8 = u8(u8(0))\nweight = c", "3:17:", "depend only on i"},
        {HEAD "field c u8 = bits(0, 0, 33)\nweight = c", "3:14:", "1 to 32 bits"},
        {HEAD "field c[3] u8 = u8(i)\nweight = c", "3:7:", "do not divide"},
        {HEAD "field c u17 = u8(0)", "3:9:", "expected a kind"},
        {HEAD CODE "field C u8 = u8(0)", "4:7:", "'C' is taken"},
        {HEAD CODE "weight = c * scale", "4:14:", "unknown name 'scale'"},
        {HEAD CODE "weight = u8(0)", "4:10:", "only a field"},
        {HEAD CODE "weight = c >> 0.5", "4:12:", "takes integers"},
        {HEAD CODE "weight = 1 << c", "4:12:", "more than 31"},
        {HEAD CODE "weight = (c - 1) / 2", "4:18:", "can be negative"},
        {HEAD CODE "weight = c * 4000000000 * 2", "4:25:", "exceed 2^40"},
        {HEAD CODE "weight = 4294967296", "4:10:", "below 2^32"},
        {HEAD CODE "table v = [1, 2]\nweight = v[c]", "5:10:", "outside the 2 entries"},
        {HEAD "field c[4] u2 = digit(i, 5)\nweight = c", "3:17:", "digits 0 to 4"},
        {HEAD "field c[4] u2 = digit(4, i)\nweight = c", "3:17:", "outside the block"},
        {HEAD "field s signs7 = bits(0, 0, 7)", "3:7:", "every 8 elements"},
        {HEAD "table v = [1, 2] spelled 01 12", "3:29:", "'12' has a digit other than 0 to 1"},
        {HEAD "table v = [1, 2] spelled weight", "3:26:", "expected digits"},
        {HEAD CODE "weight = (c", "4:12:", "expected ')'"},
        {HEAD CODE "weight = c c", "4:12:", "the end of the file"},
        {HEAD CODE "weight = c \xc3\x97 2", "4:12:", "byte 0xc3"},
        {"format a_name_of_thirty_two_characters_", "1:8:", "longer than 31"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        expect_mistake(cases[i][0], strlen(cases[i][0]), cases[i][1], cases[i][2]);
    expect_mistake("format\0t", 8, "1:7:", "byte 0x00");
    expect_mistake("# a\0comment", 11, "1:4:", "byte 0x00");
}

/* In `pattern`, a # stands for the number of the repeat. */
static void expect_limit(const char *start, const char *pattern, int repeats, const char *place,
                         const char *words)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fputs(start, out);
    for (int i = 0; i < repeats; i++)
        for (const char *c = pattern; *c; c++)
            *c == '#' ? fprintf(out, "%d", i) : fputc(*c, out);
    fclose(out);
    expect_mistake(text, size, place, words);
    free(text);
}

static void sizes_are_bounded(void **state)
{
    expect_limit(HEAD "weight = ", "(", 50000, "3:", "nests more than");
    expect_limit(HEAD "weight = ", "-", 50000, "3:", "nests more than");
    expect_limit(HEAD "weight = ", "1?", 50000, "3:", "nests more than");
    expect_limit(HEAD "weight = ", "1?1:", 50000, "3:", "nests more than");
    expect_limit(HEAD "weight = 1", "+1", FORMAT_MAX_NODES, "3:", "more than 512 terms");
    expect_limit(HEAD, "field a# u8 = u8(0)\n", FORMAT_MAX_FIELDS + 1,
                 "19:7:", "at most 16 fields");
    expect_limit(HEAD, "table a# = [1]\n", FORMAT_MAX_TABLES + 1, "11:7:", "at most 8 tables");
    expect_limit(HEAD "table a = [", "1,", FORMAT_MAX_ENTRIES + 1, "3:7:", "entries in all");
    expect_limit(HEAD "weight = 1", " ", FORMAT_MAX_TEXT, "1:1:", "at most 262144 bytes");
}

static void expressions_mean_what_they_do_in_c(void **state)
{
    static const struct {
        const char *text;
        double value;
    } cases[] = {
        {"2 + 3 * 4", 14},     {"20 - 3 - 4", 13},       {"1 << 2 + 1", 8}, {"4 | 6 & 3 ^ 1", 7},
        {"17 / 5 % 2", 1},     {"-c * 2", -258},         {"0x10 >= 16", 1}, {"3 > 4 == 0", 1},
        {"c * 2.5e-1", 32.25}, {"0 ? 1 : i ? 2 : 3", 3}, {"s", -127},       {"h", -0x81p-24},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, HEAD CODE "field s i8 = u8(0) field h f16 = u16(0) weight = %s",
                 cases[i].text);
        weight_format *format = parse_format(text);
        double weights[4];
        format_decode(format, (const uint8_t[]){0x81, 0x80, 0, 0}, weights);
        EXPECT(weights[0] == cases[i].value, "%s is %g", cases[i].text, weights[0]);
        format_free(format);
    }
}

static void numbers_encode_to_their_own_bits(void **state)
{
    static const char *const kinds[] = {"u5",   "i5",   "i1",   "sign", "f16",
                                        "bf16", "e8m0", "e4m3", "ue4m3"};
    for (int i = 0; i < COUNT(kinds); i++) {
        char text[128];
        snprintf(text, sizeof text, HEAD "field c %s = bits(0, 0, 1) weight = c", kinds[i]);
        weight_format *format = parse_format(text);
        const format_field *field = format->fields;
        /* These two end in what other programs read as NaN. */
        const uint32_t count =
            field->kind == FIELD_UE4M3 ? 0x7f : (1u << field->bits) - (field->kind == FIELD_E8M0);
        for (uint32_t bits = 0; bits < count; bits++) {
            const double number = field_number(field, bits);
            EXPECT(!isfinite(number) || (field_encode(field, number) == bits &&
                                         field_encode(field, number * 1.0002) == bits),
                   "%s, bits %#x", kinds[i], bits);
        }
        EXPECT(isfinite(field_number(field, field_encode(field, 1e300))), "%s overflows", kinds[i]);
        format_free(format);
    }
}

static uint64_t hash_of(const char *text)
{
    weight_format *format = parse_format(text);
    const uint64_t hash = format->hash;
    format_free(format);
    return hash;
}

static uint64_t hash_restyled(const char *text, const char *start, const char *newline, bool upper)
{
    char *styled;
    size_t size;
    FILE *out = open_memstream(&styled, &size);
    fputs(start, out);
    for (const char *c = text; *c; c++)
        *c == '\n' ? fputs(newline, out) : fputc(upper ? toupper((unsigned char)*c) : *c, out);
    fclose(out);
    const uint64_t hash = hash_of(styled);
    free(styled);
    return hash;
}

static void the_hash_ignores_style(void **state)
{
    for (const format_source *source = builtin_formats; source->name; source++) {
        const uint64_t hash = hash_of(source->text);
        assert_int_equal(hash_restyled(source->text, "", "\r\n", false), hash);
        assert_int_equal(hash_restyled(source->text, "", "\r", false), hash);
        assert_int_equal(hash_restyled(source->text, "\xef\xbb\xbf", "\n", false), hash);
        assert_int_equal(hash_restyled(source->text, "", "\n", true), hash);
        assert_int_equal(hash_restyled(source->text, "\n\t", " # caf\xc3\xa9\n\n \n", false), hash);
    }
}

static void the_hash_sees_content(void **state)
{
    assert_int_not_equal(hash_of(HEAD CODE "weight = c - 8"), hash_of(HEAD CODE "weight = c - 7"));
    assert_int_not_equal(hash_of(HEAD CODE "weight = c - 8"), hash_of(HEAD CODE "weight = 8 - c"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mistakes_have_a_place_and_a_cause),
        cmocka_unit_test(sizes_are_bounded),
        cmocka_unit_test(expressions_mean_what_they_do_in_c),
        cmocka_unit_test(numbers_encode_to_their_own_bits),
        cmocka_unit_test(the_hash_ignores_style),
        cmocka_unit_test(the_hash_sees_content),
    };
    return RUN_TESTS(tests);
}
