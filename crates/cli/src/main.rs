//! The `netkiln` command.

fn main() {}
