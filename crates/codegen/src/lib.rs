//! Netkiln's code generators: loop IR to machine code.
