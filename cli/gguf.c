/* A GGUF file is a preamble, keys with values, a table of tensors, padding, and the tensors' data.
 * The reader's first error is sticky: after it, every read gives zeros. */
#include "gguf.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_ALIGNMENT = 32, LEAST_KEY_BYTES = 13, LEAST_TENSOR_BYTES = 24 };
enum { VALUE_STRING = 8, VALUE_ARRAY = 9, VALUE_TYPES = 13 };

/* By value type. For a string or an array, the bytes of an empty one. */
static const struct {
    unsigned bytes;
    bool integer;
} value_types[VALUE_TYPES] = {{1, true}, {1, true},  {2, true},  {2, true},  {4, true},
                              {4, true}, {4, false}, {1, false}, {8, false}, {12, false},
                              {8, true}, {8, true},  {8, false}};

typedef struct {
    FILE *file;
    uint64_t position, size, alignment;
    gguf_header *header;
} reader;

static bool sound(const reader *r)
{
    return !r->header->error[0];
}

__attribute__((format(printf, 2, 3))) static void refuse(reader *r, const char *format, ...)
{
    if (!sound(r))
        return;
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): va_start is just above */
    vsnprintf(r->header->error, sizeof r->header->error, format, arguments);
    va_end(arguments);
}

/* Whether `count` things of at least `bytes` each can follow. */
static bool has_room(reader *r, uint64_t count, uint64_t bytes, const char *things)
{
    if (count > (GGUF_MAX_HEADER - r->position) / bytes)
        refuse(r,
               "absurd count: %" PRIu64 " %s at byte %" PRIu64 " pass the header's limit of %d MiB",
               count, things, r->position, GGUF_MAX_HEADER >> 20);
    else if (count * bytes > r->size - r->position)
        refuse(r, "truncated in the header, after %" PRIu64 " bytes; download it again", r->size);
    return sound(r);
}

static void read_bytes(reader *r, void *bytes, size_t count)
{
    memset(bytes, 0, count);
    if (has_room(r, count, 1, "bytes") && fread(bytes, 1, count, r->file) != count)
        refuse(r, "cannot read it: %s", ferror(r->file) ? strerror(errno) : "it has shrunk");
    if (sound(r))
        r->position += count;
}

static uint64_t read_integer(reader *r, unsigned size)
{
    unsigned char bytes[8];
    read_bytes(r, bytes, size);
    uint64_t value = 0;
    while (size-- > 0)
        value = value << 8 | bytes[size];
    return value;
}

static void skip_bytes(reader *r, uint64_t count)
{
    /* A seek is a system call, too dear for each word of a vocabulary. */
    char discarded[4096];
    if (count <= sizeof discarded) {
        read_bytes(r, discarded, (size_t)count);
    } else if (has_room(r, count, 1, "bytes of text")) {
        r->position += count;
        if (fseeko(r->file, (off_t)r->position, SEEK_SET) != 0)
            refuse(r, "cannot read it: %s", strerror(errno));
    }
}

/* Fills a zeroed buffer, with the start of a longer string. Returns its whole length. */
static uint64_t read_name(reader *r, char name[GGUF_MAX_NAME + 1])
{
    const uint64_t length = read_integer(r, 8);
    const size_t kept = length < GGUF_MAX_NAME ? (size_t)length : GGUF_MAX_NAME;
    if (!has_room(r, length, 1, "bytes of a name"))
        return 0;
    read_bytes(r, name, kept);
    skip_bytes(r, length - kept);
    for (size_t i = 0; i < kept; i++)
        if (!name[i])
            name[i] = '?';
    return length;
}

static unsigned read_value_type(reader *r)
{
    const uint64_t type = read_integer(r, 4);
    if (type < VALUE_TYPES)
        return (unsigned)type;
    refuse(r, "corrupt: unknown value type %" PRIu64 " before byte %" PRIu64, type, r->position);
    return 0;
}

static void skip_values(reader *r, unsigned type, uint64_t count, int depth)
{
    if (depth > GGUF_MAX_NESTING)
        refuse(r, "arrays are nested deeper than the limit of %d", GGUF_MAX_NESTING);
    if (!has_room(r, count, value_types[type].bytes, "values"))
        return;
    if (type == VALUE_STRING) {
        while (count-- > 0 && sound(r))
            skip_bytes(r, read_integer(r, 8));
    } else if (type == VALUE_ARRAY) {
        while (count-- > 0 && sound(r)) {
            const unsigned inner = read_value_type(r);
            skip_values(r, inner, read_integer(r, 8), depth + 1);
        }
    } else {
        skip_bytes(r, count * value_types[type].bytes);
    }
}

/* For a key such as "llama.block_count". */
static uint64_t *find_fact(gguf_facts *facts, const char *key)
{
    const struct {
        const char *ending;
        uint64_t *value;
    } known[] = {{".block_count", &facts->layers},
                 {".embedding_length", &facts->width},
                 {".attention.head_count", &facts->heads},
                 {".attention.head_count_kv", &facts->kv_heads},
                 {".attention.key_length", &facts->key_size},
                 {".attention.value_length", &facts->value_size},
                 {".attention.key_length_swa", &facts->window_key_size},
                 {".attention.value_length_swa", &facts->window_value_size},
                 {".expert_used_count", &facts->experts_used}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(key + strcspn(key, "."), known[i].ending) == 0)
            return known[i].value;
    return NULL;
}

static void read_fact(reader *r, unsigned type, uint64_t *fact)
{
    const bool array = type == VALUE_ARRAY;
    type = array ? read_value_type(r) : type;
    uint64_t count = array ? read_integer(r, 8) : 1;
    if (!value_types[type].integer) {
        skip_values(r, type, count, array);
        return;
    }
    while (count > 0 && has_room(r, count--, value_types[type].bytes, "values")) {
        const uint64_t value = read_integer(r, value_types[type].bytes);
        *fact = value > *fact && value <= INT32_MAX ? value : *fact;
    }
}

static void read_key(reader *r)
{
    const struct {
        const char *name;
        uint64_t *value;
    } wanted[] = {{"general.alignment", &r->alignment},
                  {"split.no", &r->header->shard},
                  {"split.count", &r->header->shard_count},
                  {"split.tensors.count", &r->header->model_tensors}};
    char name[GGUF_MAX_NAME + 1] = {0};
    read_name(r, name);
    const unsigned type = read_value_type(r);
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        if (strcmp(name, wanted[i].name) != 0)
            continue;
        if (value_types[type].integer)
            *wanted[i].value = read_integer(r, value_types[type].bytes);
        else
            refuse(r, "corrupt: %s is not an integer", name);
        return;
    }
    uint64_t *fact = find_fact(&r->header->facts, name);
    if (fact)
        read_fact(r, type, fact);
    else
        skip_values(r, type, 1, 0);
}

static void read_keys(reader *r, uint64_t count)
{
    const gguf_header *header = r->header;
    while (count-- > 0 && sound(r))
        read_key(r);
    if (!r->alignment || r->alignment & (r->alignment - 1))
        refuse(r, "corrupt: general.alignment is %" PRIu64 ", not a power of two", r->alignment);
    if (header->shard_count > GGUF_MAX_SHARDS)
        refuse(r, "absurd count: %" PRIu64 " shards, and the limit is %d", header->shard_count,
               GGUF_MAX_SHARDS);
    if (header->shard_count > 1 && header->shard >= header->shard_count)
        refuse(r, "corrupt: split.no is %" PRIu64 ", but split.count is %" PRIu64, header->shard,
               header->shard_count);
}

static void read_extents(reader *r, const char *name, gguf_tensor *tensor)
{
    const uint64_t dimensions = read_integer(r, 4);
    if (dimensions > GGUF_MAX_DIMENSIONS)
        refuse(r, "absurd dimensions: tensor '%s' has %" PRIu64 ", and the limit is %d", name,
               dimensions, GGUF_MAX_DIMENSIONS);
    tensor->elements = 1;
    for (unsigned i = 0; i < GGUF_MAX_DIMENSIONS; i++) {
        tensor->extent[i] = i < dimensions ? read_integer(r, 8) : 1;
        if (__builtin_mul_overflow(tensor->elements, tensor->extent[i], &tensor->elements) ||
            tensor->elements > GGUF_MAX_ELEMENTS || tensor->extent[i] > GGUF_MAX_ELEMENTS)
            refuse(r, "absurd dimensions: tensor '%s' has more than 2^48 elements", name);
    }
}

static void read_tensor(reader *r, gguf_tensor *tensor)
{
    char name[GGUF_MAX_NAME + 1] = {0};
    const uint64_t length = read_name(r, name);
    if (length > GGUF_MAX_NAME)
        refuse(r, "absurd count: a tensor's name has %" PRIu64 " bytes, and the limit is %d",
               length, GGUF_MAX_NAME);
    read_extents(r, name, tensor);
    tensor->type = (uint32_t)read_integer(r, 4);
    tensor->offset = read_integer(r, 8);
    if (tensor->offset % r->alignment || tensor->offset > 8 * GGUF_MAX_ELEMENTS)
        refuse(r, "corrupt: tensor '%s' has the misaligned or absurd offset %" PRIu64, name,
               tensor->offset);
    if (!(tensor->name = strdup(name)))
        refuse(r, "out of memory");
}

static void read_tensors(reader *r, uint64_t count)
{
    gguf_header *header = r->header;
    if (!(header->tensors = calloc((size_t)count + 1, sizeof *header->tensors))) {
        refuse(r, "out of memory");
        return;
    }
    while (header->tensor_count < count && sound(r))
        read_tensor(r, &header->tensors[header->tensor_count++]);
}

static void read_magic_and_version(reader *r)
{
    char magic[4];
    const size_t present = r->size < sizeof magic ? (size_t)r->size : sizeof magic;
    if (!present)
        refuse(r, "the file is empty; download it again");
    read_bytes(r, magic, present);
    if (sound(r) && memcmp(magic, "GGUF", present) != 0)
        refuse(r, "%s", gguf_sniff(r->file));
    const uint32_t version = (uint32_t)read_integer(r, 4);
    if (version && !(version & 0xffffff))
        refuse(r, "a big-endian GGUF file; only little-endian files are read");
    else if (version == 1)
        refuse(r, "GGUF version 1 is obsolete; convert the model again");
    else if (version != 2 && version != 3)
        refuse(r, "unknown GGUF version %" PRIu32 "; versions 2 and 3 are read", version);
}

static uint64_t read_count(reader *r, const char *things, unsigned limit)
{
    const uint64_t count = read_integer(r, 8);
    if (count > limit)
        refuse(r, "absurd count: %" PRIu64 " %s, and the limit is %u", count, things, limit);
    return count;
}

static int by_place(const void *x, const void *y)
{
    const gguf_tensor *first = x, *second = y;
    if (first->offset != second->offset)
        return first->offset < second->offset ? -1 : 1;
    return (first->elements > second->elements) - (first->elements < second->elements);
}

/* False if its type is unknown, or its rows are not whole blocks. */
static bool find_size(const gguf_tensor *tensor, uint64_t *bytes)
{
    const gguf_type *type = gguf_find_type(tensor->type);
    if (!type || tensor->extent[0] % type->block_elements)
        return false;
    *bytes = tensor->elements / type->block_elements * type->block_bytes;
    return true;
}

/* Tensors lie back to back but for padding, which shows when a fork gives a type id other blocks.
 * A last tensor that is short means truncation, unless its type is already seen to be a fork's. */
static void measure_data(reader *r)
{
    gguf_tensor *tensors = r->header->tensors, *end = tensors + r->header->tensor_count;
    const uint64_t start = (r->position + r->alignment - 1) & ~(r->alignment - 1);
    const uint64_t present = r->size > start ? r->size - start : 0;
    bool foreign[GGUF_TYPE_COUNT] = {false};
    uint64_t needed = 0;
    qsort(tensors, r->header->tensor_count, sizeof *tensors, by_place);
    for (gguf_tensor *tensor = tensors; tensor < end; tensor++) {
        uint64_t bytes;
        needed = tensor->offset + (tensor->elements > 0);
        if (!find_size(tensor, &bytes))
            continue;
        const uint64_t next = tensor + 1 < end ? tensor[1].offset : present;
        if (!foreign[tensor->type])
            needed = tensor->offset + bytes;
        tensor->fits =
            tensor->offset + bytes <= next && next - tensor->offset - bytes < r->alignment;
        foreign[tensor->type] |= !tensor->fits;
    }
    if (needed > present)
        refuse(r,
               "truncated in the tensor data: it has %" PRIu64 " bytes of at least %" PRIu64
               "; download it again",
               r->size, start + needed);
    for (gguf_tensor *tensor = tensors; tensor < end; tensor++) {
        tensor->shard = r->header->shard;
        tensor->offset += start;
    }
}

bool gguf_read(FILE *file, uint64_t size, gguf_header *header)
{
    *header = (gguf_header){.bytes = size};
    reader r = {.file = file, .size = size, .alignment = DEFAULT_ALIGNMENT, .header = header};
    read_magic_and_version(&r);
    const uint64_t tensors = read_count(&r, "tensors", GGUF_MAX_TENSORS);
    const uint64_t keys = read_count(&r, "keys", GGUF_MAX_KEYS);
    if (has_room(&r, keys, LEAST_KEY_BYTES, "keys"))
        read_keys(&r, keys);
    if (has_room(&r, tensors, LEAST_TENSOR_BYTES, "tensors"))
        read_tensors(&r, tensors);
    if (sound(&r))
        measure_data(&r);
    return sound(&r);
}

void gguf_free(gguf_header *header)
{
    for (size_t i = 0; i < header->tensor_count; i++)
        free(header->tensors[i].name);
    free(header->tensors);
    header->tensors = NULL;
    header->tensor_count = 0;
}
