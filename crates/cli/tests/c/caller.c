/* A caller of the first release's interface. Later releases must keep it working as it is. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tally.h"

#define CHECK(holds) ((holds) ? (void)0 : (printf("line %d: %s\n", __LINE__, #holds), exit(1)))

enum { ROWS = 300, COLUMNS = 999 };

/* A block that ends where an unreadable page begins. */
static void *guarded(size_t size) {
  size_t page = sysconf(_SC_PAGESIZE), length = (size + page - 1) / page * page;
  char *memory = mmap(NULL, length + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED && mprotect(memory + length, page, PROT_NONE) == 0);
  return memset(memory + length - size, 0xff, size);
}

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = -2;
  while (readdir(tasks)) count++;
  closedir(tasks);
  return count;
}

/* Calls with n ids, checks the product, and gives the first total. */
static float call(void *context, int n) {
  int64_t *ids = guarded(n * sizeof *ids), shape[2];
  float *wide = guarded(n * COLUMNS * sizeof *wide), *total = guarded(3 * sizeof *total);
  for (int i = 0; i < n; i++) ids[i] = (i + 1) % 4;
  CHECK(tally_run(context, ids, wide, total, n) == 0);
  for (int i = 0; i < n * COLUMNS; i++) CHECK(wide[i] == 30 * ids[i / COLUMNS] + 3);
  CHECK(tally_output_shape(context, 0, shape) == 0 && shape[0] == n && shape[1] == COLUMNS);
  return total[0];
}

static void variables_persist_and_can_be_saved(void *context) {
  char *saved = guarded(tally_state_size());
  tally_reset(context);
  CHECK(call(context, 1) == 110 && call(context, 2) == 140);
  CHECK(tally_save(context, saved) == 0 && call(context, 1) == 150);
  CHECK(tally_restore(context, saved, tally_state_size()) == 0 && call(context, 0) == 140);
  CHECK(tally_restore(context, saved, tally_state_size() - 1) == 8);
  saved[9] ^= 1;
  CHECK(tally_restore(context, saved, tally_state_size()) == 8 && call(context, 0) == 140);

  /* The first format: a mark, a fingerprint, the extents and the elements. */
  struct { char mark[8]; int64_t fingerprint, extents[2]; float total[4]; } first = {
    {'k', 'i', 'l', 'n', 'v', 'a', 'r', '1'}, 0x7f6036a2, {1, 3}, {7, 8, 9, 0}};
  CHECK(tally_restore(context, &first, sizeof first) == 0 && call(context, 0) == 7);
}

static void faults_are_statuses(void *context) {
  int64_t ids[] = {0, 4}, shape[2];
  float wide[2 * COLUMNS], total[3];
  CHECK(tally_run(context, ids, wide, total, 2) == 4 && strcmp(tally_error_node(context), "lookup") == 0);
  CHECK(strstr(tally_error(4), "index") && tally_error(-5));
  CHECK(tally_run(context, ids, wide, total, ROWS + 1) == 3 && tally_run(context, ids, wide, total, -1) == 3);
  CHECK(tally_run(context, NULL, wide, total, 1) == 1 && tally_run(NULL, ids, wide, total, 1) == 1);
  CHECK(tally_call(context, NULL, NULL, NULL) == 1 && tally_output_shape(context, 2, shape) == 1);
  tally_reset(context);
  CHECK(tally_run(context, NULL, NULL, total, 0) == 0 && total[2] == 300 && !tally_error_node(context));
}

static void the_callers_float_mode_is_kept(void *context) {
  volatile float least = FLT_MIN;
  fesetround(FE_UPWARD);
  call(context, ROWS);
  CHECK(fegetround() == FE_UPWARD && least / 2 != 0);
  fesetround(FE_TONEAREST);
}

static void backwards(void *user, void (*task)(void *, int32_t), void *arg, int32_t n) {
  ++*(int *)user;
  while (n--) task(arg, n);
}

static void a_host_can_supply_the_threads(void) {
  int calls = 0;
  netkiln_options options = {.size = sizeof options, .threads = 4, .parallel_for = backwards, .user = &calls};
  void *context = guarded(tally_context_size(4));
  CHECK(tally_init_with(context, &options) == 0 && count_threads() == 1);
  call(context, ROWS);
  CHECK(calls > 0);
  tally_close(context);
}

static void *own_context(void *unused) {
  void *context = malloc(tally_context_size(2));
  CHECK(tally_init(context, 2) == 0);
  for (int turn = 1; turn <= 20; turn++) CHECK(call(context, 100) == 100 + 1500 * turn);
  tally_close(context);
  free(context);
  return unused;
}

static void contexts_are_independent_and_fit_small_stacks(void) {
  pthread_t threads[4];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 64 * 1024);
  for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], &small, own_context, NULL) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

int main(void) {
  CHECK(strstr(tally_signature(), "{\"name\":\"n\",\"min\":0,\"max\":300}"));
  a_host_can_supply_the_threads();
  void *context = guarded(tally_context_size(3));
  CHECK(tally_init(context, -1) == 1 && tally_init(NULL, 1) == 1);
  tally_close(context);
  CHECK(tally_init(context, 3) == 0 && count_threads() == 3);
  variables_persist_and_can_be_saved(context);
  faults_are_statuses(context);
  the_callers_float_mode_is_kept(context);
  tally_close(context);
  tally_close(context);
  CHECK(tally_call(context, NULL, NULL, NULL) == 1);
  contexts_are_independent_and_fit_small_stacks();
  puts("all hold");
  return 0;
}
