//! Text from a language model: its tokenizer and chat template, sampling, and a cache of builds.
//!
//! The compiler knows nothing of text. This crate is apart from it, so that a `build.rs` does not
//! compile a tokenizer.

mod builds;
mod chat;
mod model;
mod reply;
mod sampling;
mod tokenizer;

pub use chat::Message;
pub use model::{LanguageModel, Prompt};
use netkiln_driver::Error;
pub use reply::{Reply, Timing};
pub use sampling::Sampling;
pub use tokenizer::{Tokenizer, add_tokenizer};

fn refused(cause: impl ToString) -> Error {
    Error::Refused(cause.to_string())
}
