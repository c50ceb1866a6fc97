/* Prints the float operations that one core does in a second, in a loop of nothing but multiply-adds. */

#include <stdio.h>
#include <time.h>

/* There are enough independent sums to hide the latency, and few enough to stay in registers. */
#if defined(__AVX512F__)
enum { LANES = 16, SUMS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, SUMS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, SUMS = 24 };
#else
enum { LANES = 4, SUMS = 12 };
#endif
enum { TURNS = 1 << 20, REPEATS = 100 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

/* The compiler can neither know these nor drop the sums. */
static volatile vector source, sink;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(void) {
  double best = 0;
  source += 0.5f;
  for (int repeat = 0; repeat < REPEATS; repeat++) {
    double start = now();
    vector factor = source, sums[SUMS];
#pragma GCC unroll 24
    for (int i = 0; i < SUMS; i++) sums[i] = source;
    for (int turn = 0; turn < TURNS; turn++) {
#pragma GCC unroll 24
      for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + factor;
    }
#pragma GCC unroll 24
    for (int i = 0; i < SUMS; i++) sink = sums[i];
    double rate = 2.0 * LANES * SUMS * TURNS / (now() - start);
    if (rate > best) best = rate;
  }
  printf("%.0f\n", best);
}
