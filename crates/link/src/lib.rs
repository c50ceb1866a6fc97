//! Netkiln's linker: a module to a library, an object or an executable.
