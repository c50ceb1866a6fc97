/* The interface of the model "table". Netkiln generated this file. */
#ifndef NETKILN_table_H
#define NETKILN_table_H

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
} netkiln_options;
#endif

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
 */

/* The inputs, outputs and free dimensions, as static JSON. */
const char *table_signature(void);

/* A context is any block of this size from malloc. It holds all the memory that a call needs, serves one call at a
 * time, and is not moved or copied. A forked child initializes it again. */
size_t table_context_size(int32_t threads);

/* Checks the CPU and starts threads - 1 workers. */
int32_t table_init(void *context, int32_t threads);
int32_t table_init_with(void *context, const netkiln_options *options);

/* Stops the workers. It is safe after a failed init. */
void table_close(void *context);

/* Runs the model. Tensors are dense and row-major, and an output overlaps nothing.
 *   id: input "id", int64[1], at most 8 bytes
 *   total: output "total", float32[1, 3], at most 12 bytes
 */
int32_t table_run(void *context,
    const int64_t *id,
    float *total);

/* As table_run, with lists in the same order. dims may be null where there are none. */
int32_t table_call(void *context, const void *const *inputs, void *const *outputs, const int64_t *dims);

/* Writes the extents that an output had in the last call. */
int32_t table_output_shape(const void *context, int32_t output, int64_t *shape);

/* Static text for a status, and the name of the node where the last call failed (or null). */
const char *table_error(int32_t status);
const char *table_error_node(const void *context);

/* The model's variables live in the context and persist from call to call. */
void table_reset(void *context);
size_t table_state_size(void);
int32_t table_save(const void *context, void *out);
int32_t table_restore(void *context, const void *in, size_t size);

#ifdef __cplusplus
}
#endif

#endif
