/* What a program needs of a Cortex-M board under QEMU. Its main's result is QEMU's status. */
#include <stdint.h>

void board_print(const char *text);
void board_print_number(int32_t number);

/* The instructions since the start, to the nearest 40. It needs QEMU's `-icount shift=0`. */
uint32_t board_instructions(void);

/* The most bytes that the stack has held. */
uint32_t board_stack_bytes(void);
