/* Calls two models that are built for a GPU, and prints the device or why there is none. Its argument chooses one. */
#include "check.h"

#include <math.h>

#include "digits.h"
#include "expected.h"
#include "tally.h"

enum { NO_GPU = 10, ROWS = 300, COLUMNS = 999 };

static int64_t ids[ROWS];
static float wide[ROWS + 1][COLUMNS], total[3];
static netkiln_options options = {sizeof options};

/* Ends the program if the GPU has failed, which must leave a context that can be closed. */
#define TRY(model, context, call)                                      \
  do {                                                                 \
    int32_t status = (call);                                           \
    if (status == 0) break;                                            \
    CHECK(status == NO_GPU);                                           \
    printf("%s: %s", model##_error(status), model##_error_node(context)); \
    model##_close(context);                                            \
    exit(0);                                                           \
  } while (0)

static void check_digits(void) {
  float probabilities[10];
  void *context = malloc(digits_context_size_with(&options));
  TRY(digits, context, digits_init_with(context, &options));
  for (int call = 0; call < 3; call++) {
    TRY(digits, context, digits_run(context, IMAGE, probabilities));
    for (int digit = 0; digit < 10; digit++) CHECK(fabsf(probabilities[digit] - PROBABILITIES[digit]) < 1e-5f);
  }
  digits_close(context);
  CHECK(digits_device(context) == NULL);
  free(context);
}

/* Row i of the table is 10i, 10i + 1 and 10i + 2, and `seen` rows have been looked up in all. */
static void check_call(void *context, int rows, int seen) {
  memset(wide, 0, sizeof wide);
  TRY(tally, context, tally_run(context, ids, wide[0], total, rows));
  for (int i = 0; i < rows * COLUMNS; i++) CHECK(wide[i / COLUMNS][i % COLUMNS] == 30 * ids[i / COLUMNS] + 3);
  CHECK(wide[rows][0] == 0);
  for (int i = 0; i < 3; i++) CHECK(total[i] == 100 * (i + 1) + seen * (15 + i));
}

int main(int count, char **arguments) {
  options.gpu = count > 1 ? atoi(arguments[1]) : 0;
  for (int row = 0; row < ROWS; row++) ids[row] = row % 4;
  check_digits();

  void *context = malloc(tally_context_size_with(&options)), *saved = malloc(tally_state_size());
  TRY(tally, context, tally_init_with(context, &options));
  check_call(context, ROWS, ROWS);
  check_call(context, 4, ROWS + 4);
  TRY(tally, context, tally_save(context, saved));
  check_call(context, 0, ROWS + 4);
  int64_t outside = 1ll << 32;
  CHECK(tally_run(context, &outside, wide[0], total, 1) == 4 && strstr(tally_error_node(context), "lookup"));
  tally_reset(context);
  check_call(context, 8, 8);
  TRY(tally, context, tally_restore(context, saved, tally_state_size()));
  check_call(context, 8, ROWS + 12);
  printf("%s", tally_device(context));
  tally_close(context);
  return 0;
}
