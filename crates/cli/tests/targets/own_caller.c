/* Supplies the operator that own.kiln lacks, on any system, and prints "ok". */
#include "check.h"
#include "own.h"

#ifdef MACHO
#include "macho_loader.h"
static Image own;
#define own_context_size FIND(own, own_context_size)
#define own_init FIND(own, own_init)
#define own_run FIND(own, own_run)
#define own_close FIND(own, own_close)
#endif

int32_t netkiln_extern_Triple(const netkiln_extern_call *call) {
  for (int i = 0; i < 4; i++) ((float *)call->outputs->data)[i] = 3 * ((const float *)call->inputs->data)[i];
  return 0;
}

int main(void) {
  float x[4] = {1, 2, 3, 4}, y[4];
  void *context = malloc(own_context_size(2));
  CHECK(own_init(context, 2) == 0 && own_run(context, x, y) == 0);
  for (int i = 0; i < 4; i++) CHECK(y[i] == -2 * x[i]);
  own_close(context);
  printf("ok");
  return 0;
}
