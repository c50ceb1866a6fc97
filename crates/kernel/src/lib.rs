//! Netkiln's loop IR: builder, vector maths, target description, text form and interpreter.
