//! `netkiln generate`

use std::io::{BufRead, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use netkiln_driver::is_disruptive;
use netkiln_generate::{LanguageModel, Message, Prompt, Reply, Sampling, Timing};
use serde_json::json;

use crate::arguments::{DeviceArguments, GpuArgument, ModelArguments};
use crate::{progress, table};

/// Generate text with a language model: continue a prompt, or hold a conversation
#[derive(Args)]
#[command(
    after_help = "Example:\n  netkiln generate model.gguf --chat --prompt 'Why is the sky blue?'"
)]
pub struct Generate {
    /// The text to continue. Without it, each line of standard input is a turn of a conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Take the prompt as a message to answer, through the model's chat template
    #[arg(long)]
    chat: bool,
    /// The system message of a conversation. It implies --chat
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The most tokens in an answer [default: until the model ends it]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// How freely tokens are drawn. 0 always takes the likeliest
    #[arg(long, value_name = "T", default_value_t = Sampling::DEFAULT.temperature)]
    temperature: f32,
    /// Draw from this many of the likeliest tokens, or with 0 from all
    #[arg(long, value_name = "N", default_value_t = Sampling::DEFAULT.top_k)]
    top_k: usize,
    /// Draw from the likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "P", default_value_t = Sampling::DEFAULT.top_p)]
    top_p: f32,
    /// Leave out tokens that are less than this share as likely as the likeliest
    #[arg(long, value_name = "P", default_value_t = Sampling::DEFAULT.min_p)]
    min_p: f32,
    /// Above 1, make the latest 64 tokens less likely to come again
    #[arg(long, value_name = "X", default_value_t = Sampling::DEFAULT.repeat_penalty)]
    repeat_penalty: f32,
    /// Draw the same tokens each time [default: other ones each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many threads to use [default: one for each core, up to 8]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Print each answer whole, with its speed, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    on: DeviceArguments,
    #[command(flatten)]
    gpu: GpuArgument,
    #[command(flatten)]
    model: ModelArguments,
}

fn message(role: &str, content: &str) -> Message {
    Message { role: role.to_owned(), content: content.to_owned() }
}

impl Generate {
    pub fn run(self, compiler: &Path) -> Result<()> {
        let options = (self.model.options()?, self.on.options().gpu(self.gpu.number()));
        let open = || LanguageModel::open(&self.model.model, options, self.threads, compiler);
        let mut model = progress::during("compiling", open)?;
        super::devices::heading(&model.device()).iter().for_each(|line| eprintln!("{line}"));
        let mut messages = Vec::from_iter(self.system.iter().map(|text| message("system", text)));
        match &self.prompt {
            Some(text) if self.chat || self.system.is_some() => {
                messages.push(message("user", text));
                self.answer(&mut model, Prompt::Chat(&messages)).map(drop)
            }
            Some(text) => self.answer(&mut model, Prompt::Text(text)).map(drop),
            None => self.converse(&mut model, messages),
        }
    }

    fn converse(&self, model: &mut LanguageModel, mut messages: Vec<Message>) -> Result<()> {
        anyhow::ensure!(
            model.tokenizer.has_template(),
            "the model has no chat template, so it cannot hold a conversation; \
             give it a text to continue with --prompt"
        );
        let invite = || {
            if std::io::stdin().is_terminal() {
                eprint!("> ");
            }
        };
        invite();
        for line in std::io::stdin().lock().lines() {
            let line = line.context("cannot read the next message")?;
            let line = line.trim_start_matches('\u{feff}');
            if !line.trim().is_empty() {
                messages.push(message("user", line));
                let answer = self.answer(model, Prompt::Chat(&messages))?;
                messages.push(message("assistant", &answer));
            }
            invite();
        }
        Ok(())
    }

    /// Prints the answer as it comes, and gives it.
    fn answer(&self, model: &mut LanguageModel, prompt: Prompt) -> Result<String> {
        let &Generate { repeat_penalty, top_k, top_p, min_p, temperature, .. } = self;
        let sampling = Sampling { repeat_penalty, top_k, top_p, min_p, temperature };
        let mut reply = Reply::new(model, prompt, (sampling, self.seed), self.max_tokens)?;
        let (mut out, mut text) = (std::io::stdout().lock(), String::new());
        // A model may write anything, and a terminal must not obey it.
        let is_terminal = out.is_terminal();
        let shown = |c: char| {
            if is_terminal && is_disruptive(c) && !"\n\t".contains(c) { '\u{fffd}' } else { c }
        };
        let ended = loop {
            let piece = match reply.next(model) {
                Ok(Some(piece)) => piece,
                ended => break ended,
            };
            text += &piece;
            if !self.json {
                write!(out, "{}", String::from_iter(piece.chars().map(shown)))?;
                out.flush()?;
            }
        };
        let rate = |timing: Timing| timing.tokens as f64 / timing.time.as_secs_f64().max(1e-9);
        if self.json {
            let speed = |timing: Timing| {
                json!({
                    "tokens": timing.tokens, "tokens_per_second": rate(timing),
                })
            };
            let report = json!({
                "text": text, "prompt": speed(reply.prompt), "generation": speed(reply.generation),
            });
            table::print_json(&report)?;
        } else if reply.prompt.tokens > 0 {
            writeln!(out)?;
            let speed =
                |timing: Timing| format!("{} tokens, {:.1} tokens/s", timing.tokens, rate(timing));
            eprintln!("prompt: {}; generation: {}", speed(reply.prompt), speed(reply.generation));
        }
        Ok(ended.map(|_| text)?)
    }
}
