//! A language model that is compiled and loaded, with its tokenizer.

use std::path::Path;

use netkiln_driver::{BuildOptions, ModelOptions, Result, Session, Tensor};
use netkiln_import::language::is_language_model;

use crate::chat::Message;
use crate::tokenizer::Tokenizer;
use crate::{builds, refused};

/// The most tokens in one call. More would be no faster, and need more memory.
const MAX_CALL: usize = 192;

/// The most threads that are used unless more are asked for. Memory rarely feeds more.
const DEFAULT_THREADS: usize = 8;

/// Compiling, and reading a tokenizer, each free tens of megabytes in small parts, which glibc
/// would keep.
fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub enum Prompt<'a> {
    /// To be continued.
    Text(&'a str),
    /// To be answered.
    Chat(&'a [Message]),
}

pub struct LanguageModel {
    pub tokenizer: Tokenizer,
    session: Session,
    /// The cache's room, in tokens.
    context: usize,
    /// Those that the cache holds.
    seen: Vec<u32>,
}

impl LanguageModel {
    /// Compiles a GGUF file or a Hugging Face folder for this machine, or finds an earlier build of
    /// it. `compiler` is the file that holds this code.
    pub fn open(
        path: &Path,
        (options, build): (ModelOptions, BuildOptions),
        threads: Option<usize>,
        compiler: &Path,
    ) -> Result<LanguageModel> {
        if !is_language_model(path) {
            // The importer knows best what is wrong with a file that is no model at all.
            netkiln_import::declared(path).map_err(refused)?;
            return Err(refused(format!(
                "{} is neither a GGUF file nor a Hugging Face folder",
                path.display()
            )));
        }
        let library =
            builds::library(path, (&options.dim("count", 1..=MAX_CALL as i64), &build), compiler)?;
        let cores = || {
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(DEFAULT_THREADS))
        };
        let threads = threads.unwrap_or_else(cores);
        let signature = library.signature();
        let (context, session) =
            (signature.state_dims[0].max as usize, library.session_at_bounds(threads)?);
        release_freed_memory();
        let tokenizer = Tokenizer::read(path)?;
        release_freed_memory();
        Ok(LanguageModel { tokenizer, session, context, seen: Vec::new() })
    }

    /// The name of the GPU that it runs on, or `cpu`.
    pub fn device(&mut self) -> String {
        self.session.device()
    }

    pub fn encode(&self, prompt: Prompt) -> Result<Vec<u32>> {
        match prompt {
            Prompt::Text(text) => self.tokenizer.encode(text),
            Prompt::Chat(messages) => self.tokenizer.encode_chat(messages),
        }
    }

    /// The logits of the token after `tokens`, and how many of those had to be computed. What the
    /// cache holds of their beginning is not.
    pub fn logits(&mut self, tokens: &[u32]) -> Result<(Vec<f32>, usize)> {
        if tokens.is_empty() {
            return Err(refused("the prompt is empty, so there is nothing to continue"));
        }
        if tokens.len() > self.context {
            return Err(refused(format!(
                "the cache is full: it has room for {} tokens, and the text has {}; \
                 give it more with --dim context=N",
                self.context,
                tokens.len()
            )));
        }
        let kept = self
            .seen
            .iter()
            .zip(&tokens[..tokens.len() - 1])
            .take_while(|(seen, token)| seen == token)
            .count();
        self.seen.truncate(kept);
        self.session.rewind(&[kept as i64])?;
        let mut outputs = Vec::new();
        for part in tokens[kept..].chunks(MAX_CALL) {
            let ids: Vec<i32> = part.iter().map(|&token| token as i32).collect();
            outputs =
                self.session.run(&[Tensor::from_slice(&[ids.len()], &ids)?]).inspect_err(|_| {
                    self.session.reset();
                    self.seen.clear();
                })?;
            self.seen.extend(part);
        }
        let logits =
            outputs[0].as_bytes().as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes));
        Ok((logits.collect(), tokens.len() - kept))
    }
}
