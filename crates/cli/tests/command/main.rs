//! The `netkiln` command as its users meet it.

mod arrays;
mod bad_input;
mod build_tools;
mod c_interface;
mod comforts;
mod damaged_models;
mod encoding;
mod files;
mod formats;
mod gradients;
mod instructions;
mod layers;
mod library;
mod limits;
mod load;
mod quantizing;
mod reports;
mod stored;
mod support;
mod unbounded;
mod user_operators;
