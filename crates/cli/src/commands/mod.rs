//! A file for each command.

pub mod bench;
pub mod build;
mod clusters;
pub mod devices;
pub mod explain;
pub mod generate;
pub mod inspect;
pub mod ops;
pub mod opt;
pub mod profile;
pub mod quantize;
pub mod run;
pub mod symbolize;
pub mod targets;
pub mod tune;
pub mod verify;
