/* Calls model.c once, on three threads, with the little-endian record on its standard input. Each
 * tensor has a block of its own, so that a sanitizer sees a stray access. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

typedef struct {
  size_t bytes, element;
} Tensor;

/* INPUTS, OUTPUTS and the arrays TENSORS and DIMS, each with a spare entry at its end. */
#include "call.h"

enum { THREADS = 3 };

typedef struct {
  void (*task)(void *, int32_t);
  void *argument;
  int32_t number;
} Job;

static void *work(void *given) {
  Job *job = given;
  job->task(job->argument, job->number);
  return NULL;
}

static void parallel_for(void *user, void (*task)(void *, int32_t), void *argument, int32_t count) {
  Job jobs[THREADS];
  pthread_t threads[THREADS];
  (void)user;
  for (int i = 0; i < count; i++) {
    jobs[i] = (Job){task, argument, i};
    if (pthread_create(&threads[i], NULL, work, &jobs[i])) abort();
  }
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void swap_if_big_endian(unsigned char *bytes, Tensor tensor) {
  if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) return;
  for (size_t at = 0; at < tensor.bytes; at += tensor.element) {
    for (size_t low = at, high = at + tensor.element - 1; low < high; low++, high--) {
      unsigned char byte = bytes[low];
      bytes[low] = bytes[high];
      bytes[high] = byte;
    }
  }
}

int main(void) {
  void *tensors[INPUTS + OUTPUTS + 1];
  for (int i = 0; i < INPUTS + OUTPUTS; i++) {
    tensors[i] = malloc(TENSORS[i].bytes);
    if (i >= INPUTS) continue;
    if (fread(tensors[i], 1, TENSORS[i].bytes, stdin) != TENSORS[i].bytes) abort();
    swap_if_big_endian(tensors[i], TENSORS[i]);
  }
  netkiln_options options = {
      .size = sizeof options, .threads = THREADS, .parallel_for = parallel_for};
  size_t size = model_context_size_with(&options);
  void *context = memset(malloc(size), 0xff, size);
  int32_t status = model_init_with(context, &options);
  if (!status) status = model_call(context, (const void *const *)tensors, tensors + INPUTS, DIMS);
  if (status) fputs(model_error(status), stderr);
  for (int i = 0; i < INPUTS + OUTPUTS; i++) {
    if (!status && i >= INPUTS) {
      swap_if_big_endian(tensors[i], TENSORS[i]);
      fwrite(tensors[i], 1, TENSORS[i].bytes, stdout);
    }
    free(tensors[i]);
  }
  model_close(context);
  free(context);
  return status;
}
