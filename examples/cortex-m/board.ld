/* Flash and RAM where QEMU's mps2-an385, mps2-an386 and mps3-an547 all have them. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 512K
}
ENTRY(board_reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : ALIGN(8) { board_data = .; *(.data*) } > RAM AT > FLASH
  board_data_image = LOADADDR(.data);
  .bss (NOLOAD) : ALIGN(8) { board_zeros = .; *(.bss*) *(COMMON) . = ALIGN(8); } > RAM
  board_free = .;
  board_stack = ORIGIN(RAM) + LENGTH(RAM);
}
