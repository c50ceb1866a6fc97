/* Has MLPerf Tiny's keyword spotter listen to one word. Nothing is allocated. */
#include "board.h"
#include "kws.h"

static const char *const WORDS[] = {"down",  "go",   "left", "no",  "off",     "on",
                                    "right", "stop", "up",   "yes", "silence", "unknown"};
enum { COUNT = sizeof WORDS / sizeof *WORDS };

/* What features.py made of a synthesized voice. */
static const int8_t features[49 * 10] = {
#include "yes.inc"
};

static char context[kws_CONTEXT_SIZE];

static void report(const char *label, uint32_t number) {
  board_print(label);
  board_print_number((int32_t)number);
  board_print("\n");
}

int main(void) {
  int8_t scores[COUNT];
  int32_t status = kws_init(context, 1);
  uint32_t start = board_instructions();
  if (status == 0) status = kws_run(context, features, scores);
  uint32_t instructions = board_instructions() - start;
  if (status != 0) {
    board_print(kws_error(status));
    return 1;
  }
  int best = 0;
  for (int i = 1; i < COUNT; i++) best = scores[i] > scores[best] ? i : best;
  board_print("heard: ");
  board_print(WORDS[best]);
  report("\npercent sure: ", (uint32_t)(scores[best] + 128) * 100 / 256);
  report("instructions: ", instructions);
  report("bytes of stack: ", board_stack_bytes());
  return 0;
}
