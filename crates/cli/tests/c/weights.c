/* Runs the example with its weights in a file, and checks that no other bytes are taken for them. */
#include <stdio.h>
#include <stdlib.h>

#include "digits.h"

int main(void) {
  static char file[1 << 16];
  float image[64] = {0}, probabilities[10];
  netkiln_options options = {.size = sizeof options, .weights = file};
  void *context = malloc(digits_context_size(1));
  options.weights_size = fread(file, 1, sizeof file, stdin);

  printf("%d", digits_init(context, 1));
  file[options.weights_size / 2] ^= 1;
  printf(" %d", digits_init_with(context, &options));
  file[options.weights_size / 2] ^= 1;
  options.weights_size--;
  printf(" %d", digits_init_with(context, &options));
  options.weights_size++;
  printf(" %d", digits_init_with(context, &options));
  printf(" %d", digits_run(context, image, probabilities));
  printf(" %.4f", probabilities[0]);
  digits_close(context);
  return 0;
}
