/* Starts a Cortex-M, and reaches the host through semihosting. */
#include "board.h"

#include <string.h>

#ifndef BOARD_MHZ
#define BOARD_MHZ 25
#endif

#define CPACR (*(volatile uint32_t *)0xe000ed88)
#define SYSTICK ((volatile uint32_t *)0xe000e010)
enum { CONTROL, RELOAD, CURRENT, MOST_TICKS = 0xffffff };
enum { WRITE_TEXT = 0x04, EXIT = 0x20, APPLICATION_EXIT = 0x20026 };

extern char board_data[], board_data_image[], board_zeros[], board_free[], board_stack[];
int main(void);

static void semihost(uint32_t request, const void *argument) {
  register uint32_t r0 __asm__("r0") = request;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void stop(int status) { semihost(EXIT, (uint32_t[]){APPLICATION_EXIT, (uint32_t)status}); }

void board_print(const char *text) { semihost(WRITE_TEXT, text); }

void board_print_number(int32_t number) {
  char text[12] = {0}, *first = text + sizeof text - 1;
  uint32_t rest = number < 0 ? 0u - (uint32_t)number : (uint32_t)number;
  do *--first = (char)('0' + rest % 10);
  while (rest /= 10);
  if (number < 0) *--first = '-';
  board_print(first);
}

/* With `-icount shift=0`, each instruction takes a nanosecond of the board's time. */
uint32_t board_instructions(void) {
  return ((0u - SYSTICK[CURRENT]) & MOST_TICKS) * (4000 / BOARD_MHZ) / 4;
}

/* QEMU's memory starts as zeros. */
uint32_t board_stack_bytes(void) {
  const char *deepest = board_free;
  while (!*deepest) deepest++;
  return (uint32_t)(board_stack - deepest);
}

void board_reset(void) {
  CPACR |= 0xf << 20; /* turns on the floating-point and vector unit, if there is one */
  __asm__ volatile("dsb\n isb" ::: "memory");
  memcpy(board_data, board_data_image, (size_t)(board_zeros - board_data));
  memset(board_zeros, 0, (size_t)(board_free - board_zeros));
  SYSTICK[RELOAD] = MOST_TICKS;
  SYSTICK[CURRENT] = 0;
  SYSTICK[CONTROL] = 5; /* counts the processor's clock, with no interrupt */
  stop(main());
}

static void fault(void) {
  board_print("the processor faulted\n");
  stop(99);
}

__attribute__((section(".vectors"), used)) static const struct {
  char *stack;
  void (*handlers[3])(void);
} vectors = {board_stack, {board_reset, fault, fault}};
