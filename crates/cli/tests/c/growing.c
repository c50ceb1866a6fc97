// A cache with no bound, whose room the caller names for each context.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "log.h"

#define CHECK(holds) \
  if (!(holds)) return printf("line %d\n", __LINE__), 1

// The dimensions are `batch` and `past.max`.
static void *start(int64_t batch, int64_t room) {
  int64_t max_dims[] = {batch, room};
  netkiln_options options = {.size = sizeof options, .max_dims = max_dims};
  void *context = malloc(log_context_size_with(&options));
  return log_init_with(context, &options) == 0 ? context : NULL;
}

int main(void) {
  float x[] = {1, 10, 100}, total[3];
  int64_t lengths[2];
  void *small = start(2, 2), *large = start(3, 9), *least = start(2, 0);
  CHECK(small && large && least && log_state_size() == 0 && log_saved_size(NULL) == 0);
  for (int call = 1; call <= 3; call++) {
    CHECK(log_run(small, x, total, 2, 2) == 0 && total[0] == call && total[1] == 10 * call);
  }
  CHECK(log_run(small, x, total, 2, 2) == 5 && strstr(log_error_node(small), "past.max"));
  CHECK(log_run(small, x, total, 2, 3) == 3);

  size_t size = log_saved_size(small);
  char *state = malloc(size);
  CHECK(size == 16 + 16 + 2 * 3 * 4 && log_save(small, state) == 0);
  CHECK(log_restore(least, state, size) == 8);
  for (size_t cut = 0; cut < size; cut++) CHECK(log_restore(large, state, cut) == 8);
  CHECK(log_state_dims(large, lengths) == 0 && lengths[0] == 0 && lengths[1] == 0);
  CHECK(log_restore(large, state, size) == 0);
  CHECK(log_run(large, x, total, 2, 9) == 0 && total[0] == 4 && total[1] == 40);
  CHECK(log_run(large, x, total, 1, 9) == 3 && log_run(large, x, total, 3, 9) == 3);
  log_reset(large);
  CHECK(log_run(large, x, total, 3, 9) == 0 && total[2] == 100);
  puts("all hold");
}
