/* The files of a model: one, or shards named NAME-00001-of-00003.gguf. */
#pragma once

#include "gguf.h"
#include "output.h"

/* Given any shard, gathers the tensors of all. Free the header even on failure. */
exit_code shards_read(const char *path, gguf_header *model);
/* These take what shards_read did. The path of shard `index` is for the caller to free. */
char *shards_path(const char *path, const gguf_header *model, uint64_t index);
exit_code shards_read_data(const char *path, const gguf_header *model, const gguf_tensor *tensor,
                           uint64_t offset, void *bytes, size_t size);
