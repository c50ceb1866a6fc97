/* The interface of the model "decoder". Netkiln generated this file. */
#ifndef NETKILN_decoder_H
#define NETKILN_decoder_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef NETKILN_OPTIONS_DEFINED
#define NETKILN_OPTIONS_DEFINED
/* Zero means the default. The struct grows only at its end. */
typedef struct {
  uint32_t size; /* sizeof(netkiln_options) */
  int32_t threads;
  /* Runs task(arg, 0) to task(arg, n - 1), in any order and on any threads. With it, no worker is started. */
  void (*parallel_for)(void *user, void (*task)(void *arg, int32_t i), void *arg, int32_t n);
  void *user;
  const void *weights; /* for a library built with --weights-file */
  size_t weights_size;
  uint64_t seed;
  /* The largest free dimensions that this context will be called with. Null means their bounds. */
  const int64_t *max_dims;
  int32_t gpu; /* for a library built with --device gpu: which one, counting from 1 */
} netkiln_options;
#endif

/* The bounds of the free dimensions. One that has no bound has no MAX. */
#define decoder_count_MIN INT64_C(1)
#define decoder_count_MAX INT64_C(8)

/* Each int32_t result is a status:
 *   0: success
 *   1: bad argument
 *   2: this CPU lacks instructions that the library was built for
 *   3: a dimension is out of its bounds, or does not fit the others
 *   4: an index in the data is out of range
 *   5: a size that the data decides passed its bound
 *   6: an assertion of the model failed
 *   7: a thread could not be started
 *   8: the weights or the saved state are not this model\'s
 *   9: an external operator failed
 *   10: there is no usable GPU
 */

/* The inputs, outputs and free dimensions, as static JSON. */
const char *decoder_signature(void);

/* A context is any block of this size from malloc. It holds all the memory that a call needs, serves one call at a
 * time, and is not moved or copied. A forked child initializes it again. The size is 0 where max_dims is needed and
 * missing, or is out of bounds or too large. */
size_t decoder_context_size(int32_t threads);
size_t decoder_context_size_with(const netkiln_options *options);

/* Checks the CPU and starts threads - 1 workers. */
int32_t decoder_init(void *context, int32_t threads);
int32_t decoder_init_with(void *context, const netkiln_options *options);

/* Stops the workers. It is safe after a failed init. */
void decoder_close(void *context);

/* Runs the model. Tensors are dense and row-major, and an output overlaps nothing.
 *   tokens: input "tokens", int32[count], at most 32 bytes
 *   logits: output "logits", float32[16], at most 64 bytes
 *   count: dimension "count", from 1 to 8
 */
int32_t decoder_run(void *context,
    const int32_t *tokens,
    float *logits,
    int64_t count);

/* As decoder_run, with lists in the same order. dims may be null where there are none. */
int32_t decoder_call(void *context, const void *const *inputs, void *const *outputs, const int64_t *dims);

/* Writes the extents that an output had in the last call. */
int32_t decoder_output_shape(const void *context, int32_t output, int64_t *shape);

/* Writes the extents that an output needs room for in a call with these dimensions. */
int32_t decoder_output_bound(const int64_t *dims, int32_t output, int64_t *shape);

/* Static text for a status, and for the node or the dimension at which the last call failed (or null). */
const char *decoder_error(int32_t status);
const char *decoder_error_node(const void *context);

/* The model's variables live in the context and persist from call to call. */
void decoder_reset(void *context);
size_t decoder_state_size(void);
/* The bytes that saving writes now. It is the size above, unless a variable has no bound, which makes that one 0. */
size_t decoder_saved_size(const void *context);
int32_t decoder_save(const void *context, void *out);
int32_t decoder_restore(void *context, const void *in, size_t size);

/* Reads the extents of the variables that grow, such as a cache's length, or sets them back to no more than they are.
 * The signature lists them as state_dims. */
int32_t decoder_state_dims(const void *context, int64_t *dims);
int32_t decoder_rewind(void *context, const int64_t *dims);

#ifdef __cplusplus
}
#endif

#endif
