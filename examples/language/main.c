/* Continues the token ids that are its arguments, each time with the likeliest token. */

#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { NEW_TOKENS = 8, THREADS = 2 };

static int32_t likeliest(const float *logits, int64_t vocabulary) {
  int32_t best = 0;
  for (int32_t token = 1; token < vocabulary; token++) {
    if (logits[token] > logits[best]) best = token;
  }
  return best;
}

int main(int argc, char **argv) {
  int64_t count = 1, vocabulary = 0;
  model_output_bound(&count, 0, &vocabulary);
  float *logits = malloc(sizeof *logits * (size_t)vocabulary);
  int32_t *prompt = malloc(sizeof *prompt * (size_t)argc);
  void *context = malloc(model_context_size(THREADS));
  if (!logits || !prompt || !context) return 1;
  for (int i = 1; i < argc; i++) prompt[i - 1] = atoi(argv[i]);

  int32_t status = model_init(context, THREADS);
  if (status == 0) status = model_run(context, prompt, logits, argc - 1);
  for (int i = 0; i < NEW_TOKENS && status == 0; i++) {
    int32_t token = likeliest(logits, vocabulary);
    printf(i ? " %d" : "%d", (int)token);
    status = model_run(context, &token, logits, 1);
  }
  printf("\n");
  if (status != 0) fprintf(stderr, "%s\n", model_error(status));

  model_close(context);
  free(context);
  free(prompt);
  free(logits);
  return status != 0;
}
