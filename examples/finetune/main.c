/* Teaches the example model to read digits in a mirror, with no framework.
 *
 * Each line of digits.txt is a label and 64 pixels. They are the 360 images that the model was not trained on, from
 * "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
 */
#include <stdio.h>
#include <stdlib.h>

#include "tuner.h"

enum { TAUGHT = 240, TESTED = 120, BATCH = 8, EPOCHS = 20 };

static float images[TAUGHT + TESTED][64], probabilities[TESTED][10];
static int64_t labels[TAUGHT + TESTED];

static void check(int32_t status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", tuner_error(status));
  exit(1);
}

static void step(void *context, int first, int count, float learning_rate) {
  float loss;
  check(tuner_run(context, images[first], &labels[first], &learning_rate, probabilities[0], &loss, count));
}

/* At a learning rate of zero, a call changes nothing. */
static void report(void *context, const char *when) {
  int right = 0;
  step(context, TAUGHT, TESTED, 0);
  for (int image = 0; image < TESTED; image++) {
    int best = 0;
    for (int digit = 1; digit < 10; digit++) {
      if (probabilities[image][digit] > probabilities[image][best]) best = digit;
    }
    right += best == labels[TAUGHT + image];
  }
  printf("%s: %.1f%%\n", when, 100.0 * right / TESTED);
}

int main(void) {
  for (int image = 0; image < TAUGHT + TESTED; image++) {
    int label;
    if (scanf("%d", &label) != 1) return 2;
    labels[image] = label;
    for (int pixel = 0; pixel < 64; pixel++) {
      if (scanf("%f", &images[image][pixel / 8 * 8 + 7 - pixel % 8]) != 1) return 2;
    }
  }

  void *context = malloc(tuner_context_size(1)), *saved = malloc(tuner_state_size());
  check(tuner_init(context, 1));
  report(context, "before");
  for (int epoch = 0; epoch < EPOCHS; epoch++) {
    for (int first = 0; first < TAUGHT; first += BATCH) step(context, first, BATCH, 0.01f);
  }
  report(context, "after");

  /* An application would write these bytes to a file, and restore them when it next starts. */
  check(tuner_save(context, saved));
  tuner_reset(context);
  check(tuner_restore(context, saved, tuner_state_size()));
  report(context, "restored");

  tuner_close(context);
  free(context);
  free(saved);
  return 0;
}
