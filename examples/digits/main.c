/* Reads one digit, as 64 numbers from 0 to 16, and says which it is.
 *
 *   netkiln build digits.onnx --dim batch=1 -o libdigits.so
 *   cc main.c -I. -L. -ldigits -Wl,-rpath,. -o digits
 */
#include <stdio.h>
#include <stdlib.h>

#include "digits.h"

int main(void) {
  float image[64], probabilities[10];
  for (int i = 0; i < 64; i++) {
    if (scanf("%f", &image[i]) != 1) return 2;
  }

  void *context = malloc(digits_context_size(1));
  int32_t status = digits_init(context, 1);
  if (status == 0) status = digits_run(context, image, probabilities);
  digits_close(context);
  free(context);
  if (status != 0) {
    fprintf(stderr, "%s\n", digits_error(status));
    return 1;
  }

  int best = 0;
  for (int digit = 1; digit < 10; digit++) {
    if (probabilities[digit] > probabilities[best]) best = digit;
  }
  printf("%d\n", best);
  return 0;
}
