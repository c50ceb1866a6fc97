/* Uses one library hard, and prints "all hold". */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tally.h"

#define CHECK(holds) ((holds) ? (void)0 : (printf("line %d: %s\n", __LINE__, #holds), exit(1)))

enum { ROWS = 300, COLUMNS = 999, CONTEXTS = 48 };

/* The library's calls come here first. It refuses once this many threads have started. */
static atomic_int starts_left = 1 << 30;

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
  __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
  return starts_left-- > 0 ? real(thread, attributes, start, argument) : EAGAIN;
}

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = -2;
  while (readdir(tasks)) count++;
  closedir(tasks);
  return count;
}

/* A thread that has been joined may be listed for a moment more. */
static void check_no_workers(void) {
  for (int tries = 0; count_threads() > 1 && tries < 1000; tries++) usleep(10000);
  CHECK(count_threads() == 1);
}

static long mapped_pages(void) {
  long pages;
  FILE *status = fopen("/proc/self/statm", "r");
  CHECK(fscanf(status, "%ld", &pages) == 1);
  fclose(status);
  return pages;
}

/* Looks up the row 0, 1, 2 so many times, and gives the second total. */
static float call(void *context, float *wide, int rows) {
  static const int64_t ids[ROWS];
  float total[3];
  CHECK(tally_run(context, ids, wide, total, rows) == 0 && wide[rows * COLUMNS - 1] == 3);
  return total[1];
}

static void a_million_calls_take_no_memory(void *context, float *wide) {
  CHECK(tally_init(context, 2) == 0);
  long pages = mapped_pages();
  size_t allocated = mallinfo2().uordblks;
  for (int turn = 1; turn < 1000000; turn++) call(context, wide, 1);
  CHECK(call(context, wide, ROWS) == 200 + 999999 + ROWS);
  CHECK(mallinfo2().uordblks == allocated && mapped_pages() == pages);
  tally_close(context);
}

static void closing_leaks_no_thread(void *context, float *wide) {
  long pages = 0;
  for (int turn = 0; turn < 300; turn++) {
    CHECK(tally_init(context, 4) == 0);
    if (turn % 2) call(context, wide, ROWS);
    tally_close(context);
    /* A thread that had ended but was never joined would keep its stack. */
    if (turn == 10) pages = mapped_pages();
  }
  check_no_workers();
  CHECK(mapped_pages() == pages);
}

static void a_failed_start_is_a_status(void *context, float *wide) {
  for (int started = 0; started < 3; started++) {
    starts_left = started;
    CHECK(tally_init(context, 4) == 7 && tally_call(context, NULL, NULL, NULL) == 1);
    tally_close(context);
    check_no_workers();
  }
  starts_left = 1 << 30;
  CHECK(tally_init(context, 4) == 0 && call(context, wide, ROWS) == 200 + ROWS);
  tally_close(context);
}

static void the_float_state_is_kept_even_by_a_failed_call(void *context, float *wide) {
  fenv_t before, after;
  int64_t stray = 4;
  CHECK(tally_init(context, 2) == 0);
  fesetround(FE_DOWNWARD);
  feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_INVALID | FE_DIVBYZERO);
  fegetenv(&before);
  call(context, wide, ROWS);
  CHECK(tally_run(context, &stray, wide, wide + COLUMNS, 1) == 4);
  fegetenv(&after);
  CHECK(fegetround() == FE_DOWNWARD && !fetestexcept(FE_ALL_EXCEPT));
#ifdef __x86_64__
  CHECK(before.__mxcsr == after.__mxcsr);
#endif
  fesetenv(FE_DFL_ENV);
  tally_close(context);
}

static void *own_context(void *all_started) {
  void *context = malloc(tally_context_size(2));
  float *wide = malloc(sizeof *wide * ROWS * COLUMNS);
  CHECK(tally_init(context, 2) == 0);
  pthread_barrier_wait(all_started);
  for (int turn = 1; turn <= 10; turn++) CHECK(call(context, wide, ROWS) == 200 + ROWS * turn);
  tally_close(context);
  free(context);
  free(wide);
  return NULL;
}

static void many_contexts_run_at_once(void) {
  pthread_t threads[CONTEXTS];
  pthread_barrier_t all_started;
  pthread_barrier_init(&all_started, NULL, CONTEXTS);
  for (int i = 0; i < CONTEXTS; i++) CHECK(pthread_create(&threads[i], NULL, own_context, &all_started) == 0);
  for (int i = 0; i < CONTEXTS; i++) pthread_join(threads[i], NULL);
  check_no_workers();
}

int main(void) {
  void *context = malloc(tally_context_size(4));
  float *wide = malloc(sizeof *wide * ROWS * COLUMNS);
  a_million_calls_take_no_memory(context, wide);
  closing_leaks_no_thread(context, wide);
  a_failed_start_is_a_status(context, wide);
  the_float_state_is_kept_even_by_a_failed_call(context, wide);
  many_contexts_run_at_once();
  puts("all hold");
  return 0;
}
