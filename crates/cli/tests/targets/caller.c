/* Calls two models in one program, on any system, and prints "ok". */
#include "check.h"

#include <math.h>

#include "digits.h"
#include "expected.h"
#include "tally.h"

#ifdef _WIN32
#include <windows.h>
#define backtrace(frames, most) RtlCaptureStackBackTrace(0, most, frames, NULL)
#elif defined __GLIBC__
#include <execinfo.h>
#include <gnu/libc-version.h>
#else
/* musl has no unwinder. */
#define NO_BACKTRACE
#define backtrace(frames, most) 0
#endif
#ifdef MACHO
#include "macho_loader.h"
static Image digits, tally;
#define digits_context_size FIND(digits, digits_context_size)
#define digits_init FIND(digits, digits_init)
#define digits_run FIND(digits, digits_run)
#define digits_close FIND(digits, digits_close)
#define tally_context_size FIND(tally, tally_context_size)
#define tally_init FIND(tally, tally_init)
#define tally_init_with FIND(tally, tally_init_with)
#define tally_run FIND(tally, tally_run)
#define tally_error_node FIND(tally, tally_error_node)
#define tally_close FIND(tally, tally_close)
#endif

enum { ROWS = 300, COLUMNS = 999, THREADS = 3, MAX_FRAMES = 32 };

static int64_t ids[ROWS];
static float wide[ROWS][COLUMNS], total[3];
static void *return_address;

static void check_digits(void) {
  float probabilities[10];
  void *context = malloc(digits_context_size(1));
  CHECK(digits_init(context, 1) == 0 && digits_run(context, IMAGE, probabilities) == 0);
  for (int digit = 0; digit < 10; digit++) CHECK(fabsf(probabilities[digit] - PROBABILITIES[digit]) < 1e-5f);
  digits_close(context);
  free(context);
}

/* Row i of the table is 10i, 10i + 1 and 10i + 2. */
__attribute__((noinline)) static void check_call(void *context, int calls) {
  return_address = __builtin_return_address(0);
  memset(wide, 0, sizeof wide);
  CHECK(tally_run(context, ids, wide[0], total, ROWS) == 0);
  for (int i = 0; i < ROWS * COLUMNS; i++) CHECK(wide[i / COLUMNS][i % COLUMNS] == 30 * ids[i / COLUMNS] + 3);
  for (int i = 0; i < 3; i++) CHECK(total[i] == 100 * (i + 1) + calls * ROWS * (15 + i));
}

static void check_workers(void *context) {
  CHECK(tally_init(context, THREADS) == 0);
  for (int calls = 1; calls <= 6; calls++) {
    check_call(context, calls);
    /* Long enough for the workers to fall asleep. */
    if (calls % 2) usleep(50000);
  }
  int64_t outside = 4;
  CHECK(tally_run(context, &outside, wide[0], total, 1) == 4 && strstr(tally_error_node(context), "lookup"));
  tally_close(context);
}

/* Counts the times that the stack unwinds from here through the model's frames. */
static void parallel_for(void *unwound, void (*task)(void *, int32_t), void *argument, int32_t count) {
  void *frames[MAX_FRAMES];
  for (int depth = backtrace(frames, MAX_FRAMES); depth--;) *(int *)unwound += frames[depth] == return_address;
  while (count--) task(argument, count);
}

static void check_hosts_threads(void *context) {
  int unwound = 0;
  netkiln_options options = {sizeof options, THREADS, parallel_for, &unwound};
  CHECK(tally_init_with(context, &options) == 0);
  check_call(context, 1);
#ifndef NO_BACKTRACE
  CHECK(unwound > 0);
#endif
  tally_close(context);
}

int main(void) {
#ifdef GLIBC
  CHECK(atof(gnu_get_libc_version()) == GLIBC);
#endif
#ifdef PAGE_BYTES
  CHECK(sysconf(_SC_PAGESIZE) == PAGE_BYTES);
#endif
  for (int row = 0; row < ROWS; row++) ids[row] = row % 4;
  check_digits();
  void *context = malloc(tally_context_size(THREADS));
  check_workers(context);
  check_hosts_threads(context);
  printf("ok");
  return 0;
}
