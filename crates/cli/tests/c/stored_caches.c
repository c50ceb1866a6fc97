/* Restores decoder.state and log.state, and makes one more call of each model. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "decoder.h"
#include "log.h"

/* What that release gave for the tokens 3, 14, 1, 5 and 9 in one call. */
static const float expected[] = {0.1928f,  -1.0637f, 0.0822f, 1.9002f,  0.8298f, -0.8557f,
                                 -0.3425f, -0.4870f, -0.9037f, 0.1780f, 0.8031f, -1.4875f,
                                 0.4814f,  -0.8041f, 1.3038f, -1.5074f};

static char state[1 << 12];

static size_t read_state(const char *name) {
  return fread(state, 1, sizeof state, fopen(name, "rb"));
}

int main(void) {
  int32_t token = 9;
  float logits[16];
  void *context = malloc(decoder_context_size(1));
  if (decoder_init(context, 1)) return 1;
  if (decoder_restore(context, state, read_state("decoder.state"))) return 2;
  if (decoder_run(context, &token, logits, 1)) return 3;
  for (int i = 0; i < 16; i++) {
    if (!(fabsf(logits[i] - expected[i]) < 1e-3f)) return printf("%d: %g", i, logits[i]), 4;
  }

  /* The dimensions are `batch` and `past.max`. */
  int64_t max_dims[] = {2, 9};
  netkiln_options options = {.size = sizeof options, .max_dims = max_dims};
  float x[] = {100, 200}, total[2];
  context = malloc(log_context_size_with(&options));
  if (log_init_with(context, &options)) return 5;
  if (log_restore(context, state, read_state("log.state"))) return 6;
  if (log_run(context, x, total, 2, 9)) return 7;
  printf("%g %g", total[0], total[1]);
  return 0;
}
