/* libFuzzer target: any bytes give either a sound header or a message. */
#include <stdlib.h>
#include <string.h>

#include "cli/gguf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool is_sound(const gguf_tensor *tensor, size_t file_size)
{
    if (strlen(tensor->name) > GGUF_MAX_NAME || tensor->elements > GGUF_MAX_ELEMENTS)
        return false;
    const gguf_type *type = gguf_find_type(tensor->type);
    return !tensor->fits || !tensor->elements ||
           tensor->offset + tensor->elements / type->block_elements * type->block_bytes <=
               file_size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    void *copy = memcpy(malloc(size + 1), data, size);
    FILE *file = fmemopen(copy, size, "rb");
    gguf_header header;
    const bool read = gguf_read(file, size, &header);
    if (read == (header.error[0] != '\0'))
        abort();
    for (size_t i = 0; read && i < header.tensor_count; i++)
        if (!is_sound(&header.tensors[i], size))
            abort();
    gguf_free(&header);
    fclose(file);
    free(copy);
    return 0;
}
