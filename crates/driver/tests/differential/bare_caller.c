/* Calls a model on a PC with no system. It is loaded as plain bytes, so it has no data and imports nothing. */
#include <stddef.h>
#include <stdint.h>

enum { PAGE = 4096, THREADS = 3, MAX_PORTS = 256, NO_ROOM = -1 };

/* These follow the firmware's map of memory. */
#define CONTEXT ((char *)0x8000000)
#define WINDOW 0x10000000
#define WINDOW_TABLES ((uint64_t *)0x103000)

typedef struct {
  uint32_t size;
  int32_t threads;
  void (*parallel_for)(void *, void (*)(void *, int32_t), void *, int32_t);
  void *user;
} Options;

typedef struct {
  int64_t status;
  size_t (*context_size)(int32_t);
  int32_t (*init_with)(void *, const Options *);
  int32_t (*call)(void *, char **, char **, const int64_t *);
  int64_t inputs, outputs;
  /* Where each tensor starts in the request, where each ends, which is at a page, and the free dimensions. */
  int64_t words[];
} Request;

static void backwards(void *user, void (*task)(void *, int32_t), void *argument, int32_t count) {
  while (count--) task(argument, count);
}

/* Makes the page at this address fault, or work again. */
static void toggle(char *page) {
  WINDOW_TABLES[((size_t)page - WINDOW) / PAGE] ^= 1;
  __asm__ volatile("invlpg (%0)" : : "r"(page) : "memory");
}

void serve(Request *request) {
  int64_t ports = request->inputs + request->outputs, *starts = request->words, *ends = starts + ports;
  size_t bytes = request->context_size(THREADS);
  request->status = NO_ROOM;
  if (ports > MAX_PORTS || bytes > WINDOW - (size_t)CONTEXT) return;
  /* What is read before it is written is then NaN. */
  for (size_t word = 0; word < bytes / 8; word++) ((volatile int64_t *)CONTEXT)[word] = -1;
  Options options = {sizeof options, THREADS, backwards, NULL};
  if ((request->status = request->init_with(CONTEXT, &options))) return;

  char *tensors[MAX_PORTS];
  for (int port = 0; port < ports; port++) {
    tensors[port] = (char *)request + starts[port];
    toggle((char *)request + ends[port]);
  }
  request->status = request->call(CONTEXT, tensors, tensors + request->inputs, ends + ports);
  for (int port = 0; port < ports; port++) toggle((char *)request + ends[port]);
}
