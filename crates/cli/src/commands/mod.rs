//! A file for each command.

pub mod bench;
pub mod build;
pub mod opt;
pub mod profile;
pub mod run;
