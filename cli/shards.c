#include "shards.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { SHARD_DIGITS = 5 };

static exit_code read_file(const char *path, gguf_header *header)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return fail(EXIT_FAILED, "%s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return fail(EXIT_FAILED, "%s: %s; name a .gguf file", path,
                    S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    FILE *file = fopen(path, "rb");
    if (!file)
        return fail(EXIT_FAILED, "%s: %s", path, strerror(errno));
    const bool read = gguf_read(file, (uint64_t)status.st_size, header);
    fclose(file);
    return read ? EXIT_OK : fail(EXIT_FAILED, "%s: %s", path, header->error);
}

static exit_code check_name(const char *path, const gguf_header *given)
{
    char ending[64];
    const size_t length = strlen(path);
    const size_t ending_length =
        (size_t)snprintf(ending, sizeof ending, "-%05" PRIu64 "-of-%05" PRIu64 ".gguf",
                         given->shard + 1, given->shard_count);
    if (length >= ending_length && strcasecmp(path + length - ending_length, ending) == 0)
        return EXIT_OK;
    return fail(EXIT_FAILED, "%s: a shard whose name must end in '%s' for the others to be found",
                path, ending);
}

char *shards_path(const char *path, const gguf_header *model, uint64_t index)
{
    char *shard = allocated(strdup(path)), digits[32];
    snprintf(digits, sizeof digits, "%0*" PRIu64, SHARD_DIGITS, index + 1);
    if (model->shard_count > 1)
        memcpy(shard + strlen(shard) - strlen("00001-of-00002.gguf"), digits, SHARD_DIGITS);
    return shard;
}

/* Moves them. `capacity` is that of the model's tensors. */
static void take_tensors(gguf_header *model, size_t *capacity, gguf_header *shard)
{
    const size_t count = model->tensor_count + shard->tensor_count;
    if (count >= *capacity) {
        *capacity = 2 * count + 1;
        model->tensors = allocated(reallocarray(model->tensors, *capacity, sizeof(gguf_tensor)));
    }
    for (size_t i = 0; i < shard->tensor_count; i++)
        model->tensors[model->tensor_count++] = shard->tensors[i];
    shard->tensor_count = 0;
}

static exit_code read_shard(const char *path, uint64_t index, const gguf_header *model,
                            gguf_header *shard)
{
    struct stat status;
    if (stat(path, &status) != 0 && errno == ENOENT)
        return fail(EXIT_FAILED, "%s: shard %" PRIu64 " of %" PRIu64 " is missing", path, index + 1,
                    model->shard_count);
    const exit_code code = read_file(path, shard);
    if (code)
        return code;
    if (shard->shard != index || shard->shard_count != model->shard_count)
        return fail(EXIT_FAILED, "%s: by its header it is not shard %" PRIu64 " of %" PRIu64, path,
                    index + 1, model->shard_count);
    if (model->tensor_count + shard->tensor_count > GGUF_MAX_TENSORS)
        return fail(EXIT_FAILED, "%s: absurd count: the shards pass the limit of %d tensors", path,
                    GGUF_MAX_TENSORS);
    return EXIT_OK;
}

/* In order, so that the result is the same whichever shard was given. */
static exit_code read_all_shards(const char *given, gguf_header *model)
{
    exit_code code = check_name(given, model);
    size_t capacity = 0;
    gguf_free(model);
    model->bytes = 0;
    for (uint64_t index = 0; index < model->shard_count && !code; index++) {
        char *path = shards_path(given, model, index);
        gguf_header shard = {0};
        if (!(code = read_shard(path, index, model, &shard)))
            take_tensors(model, &capacity, &shard);
        if (index == 0)
            model->facts = shard.facts;
        model->bytes += shard.bytes;
        gguf_free(&shard);
        free(path);
    }
    return code;
}

exit_code shards_read_data(const char *path, const gguf_header *model, const gguf_tensor *tensor,
                           uint64_t offset, void *bytes, size_t size)
{
    char *shard = shards_path(path, model, tensor->shard);
    FILE *file = fopen(shard, "rb");
    exit_code code = EXIT_OK;
    if (!file || fseeko(file, (off_t)(tensor->offset + offset), SEEK_SET) != 0 ||
        fread(bytes, 1, size, file) != size)
        code = fail(EXIT_FAILED, "%s: %s", shard,
                    file && feof(file) ? "it has shrunk" : strerror(errno));
    if (file)
        fclose(file);
    free(shard);
    return code;
}

exit_code shards_read(const char *path, gguf_header *model)
{
    *model = (gguf_header){0};
    exit_code code = read_file(path, model);
    if (code || model->shard_count <= 1)
        return code;
    code = read_all_shards(path, model);
    if (!code && model->model_tensors && model->model_tensors != model->tensor_count)
        return fail(EXIT_FAILED,
                    "%s: its shards hold %zu tensors, not %" PRIu64 "; are they of one model?",
                    path, model->tensor_count, model->model_tensors);
    return code;
}
