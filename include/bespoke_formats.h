/* Part of bespoke.h. */

#define BSK_MAX_DESCRIPTION ((size_t)1 << 18) /* bytes */

/* Adds a format to this context from its description (docs/formats.md), which is copied. A mistake
 * is reported as "FILE:LINE:COLUMN: ...", where `file` is only a label. Adding the same description
 * again changes nothing; another one needs another name. `file` and `info` may be NULL. */
BSK_API bsk_status bsk_format_add(bsk_context *context, const char *text, size_t size,
                                  const char *file, bsk_format_info *info);
/* The description of a built-in or added format. It lasts as long as the context. */
BSK_API bsk_status bsk_format_text(bsk_context *context, const char *format, const char **text);

/* Turns `count` finite weights, a whole number of blocks, into the `size` bytes that
 * bsk_weights_create takes, seeking the least squared error. The result does not depend on the
 * threads. */
BSK_API bsk_status bsk_quantize(bsk_context *context, const char *format, const float *weights,
                                int64_t count, void *bytes, size_t size);
/* The other way, for any format, with the reference decoder. */
BSK_API bsk_status bsk_dequantize(bsk_context *context, const char *format, const void *bytes,
                                  size_t size, float *weights, int64_t count);
