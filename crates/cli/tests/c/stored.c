/* Opens table.weights, restores table.state, and adds the last row to the total that was saved. */
#include <stdio.h>
#include <stdlib.h>

#include "table.h"

int main(void) {
  static char weights[1 << 12], state[1 << 12];
  netkiln_options options = {.size = sizeof options, .weights = weights};
  options.weights_size = fread(weights, 1, sizeof weights, fopen("table.weights", "rb"));
  size_t state_size = fread(state, 1, sizeof state, fopen("table.state", "rb"));
  void *context = malloc(table_context_size(1));
  int64_t id = 3;
  float total[3];
  if (table_init_with(context, &options) || table_restore(context, state, state_size)) return 1;
  if (table_run(context, &id, total)) return 2;
  printf("%g %g %g", total[0], total[1], total[2]);
  return 0;
}
