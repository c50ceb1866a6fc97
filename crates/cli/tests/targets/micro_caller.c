/* Runs model.c in static memory, on a board or on a desktop, and gives 0 if the answer is right. */
#include "model.h"

/* INPUT and EXPECTED, their type Element, and the TOLERANCE. */
#include "record.h"

enum { COUNT = sizeof EXPECTED / sizeof *EXPECTED };

static char context[model_CONTEXT_SIZE];
static Element output[COUNT];

int main(void) {
  if (model_context_size(4) != sizeof context || model_init(context, 4)) return 1;
  /* The second call finds what the first left behind. */
  for (int call = 0; call < 2; call++) {
    if (model_run(context, INPUT, output)) return 2;
    for (int i = 0; i < COUNT; i++) {
      if (!(output[i] - EXPECTED[i] <= TOLERANCE && EXPECTED[i] - output[i] <= TOLERANCE)) return 3;
    }
  }
  return 0;
}
