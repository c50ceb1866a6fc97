/* Stands in for the Vulkan loader at REAL. The function FUNCTION gives RESULT once it has been called AFTER times, and
 * the number of its calls is left in the file "calls". */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int32_t Function(size_t, size_t, size_t, size_t, size_t, size_t, size_t, size_t, size_t, size_t);
static Function *real;
static int calls;

static int32_t counted(size_t a, size_t b, size_t c, size_t d, size_t e, size_t f, size_t g, size_t h, size_t i,
                       size_t j) {
  FILE *file = fopen("calls", "w");
  fprintf(file, "%d", ++calls);
  fclose(file);
  return calls > atoi(getenv("AFTER")) ? atoi(getenv("RESULT")) : real(a, b, c, d, e, f, g, h, i, j);
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
  void *(*find)(void *, const char *) = dlsym(dlopen(REAL, RTLD_NOW), "vkGetInstanceProcAddr");
  if (strcmp(name, getenv("FUNCTION"))) return find(instance, name);
  real = find(instance, name);
  return counted;
}
