/* Checks max_dims on tally.kiln with no bound, and on the example with a batch of 2 to 9. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "digits.h"
#include "tally.h"

static size_t size_for(int64_t n) {
  netkiln_options options = {.size = sizeof options, .max_dims = &n};
  return tally_context_size_with(&options);
}

int main(void) {
  static float wide[1000 * 999], images[10 * 64], probabilities[10 * 10];
  static int64_t ids[1001];
  float total[3];
  int64_t most = 1000, shape[2];
  netkiln_options options = {.size = sizeof options, .threads = 2, .max_dims = &most};

  assert(tally_context_size(1) == 0 && size_for(-1) == 0 && size_for(INT64_MAX) == 0);
  assert(size_for(0) > 0 && size_for(0) < size_for(100000));
  assert(tally_output_bound(&most, 0, shape) == 0 && shape[0] == 1000 && shape[1] == 999);

  void *context = malloc(tally_context_size_with(&options));
  assert(tally_init(context, 1) != 0);
  assert(tally_init_with(context, &options) == 0);
  assert(tally_run(context, ids, wide, total, 1000) == 0 && wide[1000 * 999 - 1] == 3 && total[1] == 1200);
  assert(tally_run(context, ids, wide, total, 1001) == 3 && strstr(tally_error_node(context), "max_dims"));
  tally_close(context);

  /* Where there are bounds, max_dims only makes the context smaller. */
  most = 3;
  assert(digits_context_size_with(&options) <= digits_context_size(2));
  context = realloc(context, digits_context_size(2));
  assert(digits_init(context, 2) == 0 && digits_batch_MIN == 2 && digits_batch_MAX == 9);
  assert(digits_run(context, images, probabilities, 10) == 3);
  assert(strstr(digits_error_node(context), "batch") && strstr(digits_error_node(context), "9"));
  digits_close(context);
  most = 10;
  assert(digits_context_size_with(&options) == 0);
  puts("all hold");
  return 0;
}
