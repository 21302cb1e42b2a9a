/* The files of a model: one, or shards named NAME-00001-of-00003.gguf. */
#ifndef CLI_SHARDS_H
#define CLI_SHARDS_H

#include "gguf.h"
#include "output.h"

/* Given any shard, gathers the tensors of all. Free the header even on failure. */
exit_code shards_read(const char *path, gguf_header *model);

#endif
