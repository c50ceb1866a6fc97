//! Netkiln's machine code as plain data: sections, symbols and relocations.
