//! `netkiln ops`

use std::io::Write;

use anyhow::Result;
use clap::Args;
use netkiln_import as import;

use crate::table;

const WIDTH: usize = 100;

const PAGE_HEAD: &str = "# Operators\n\n`netkiln ops --markdown` writes this page. \
                         [Models](models.md) has each format's limits.\n";

/// List the operators that each format's importer supports
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln ops --json")]
pub struct Ops {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the manual's page
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

impl Ops {
    pub fn run(self) -> Result<()> {
        let qualified = |(domain, name, _): (&str, &str, i64)| {
            if domain.is_empty() { name.to_owned() } else { format!("{domain}.{name}") }
        };
        let owned = |names: Vec<&str>| names.into_iter().map(str::to_owned).collect::<Vec<_>>();
        let formats = [
            ("ONNX", import::onnx_operators().into_iter().map(qualified).collect()),
            ("TFLite", owned(import::tflite_operators())),
            ("TensorFlow", owned(import::tensorflow_operators())),
        ];
        if self.json {
            return Ok(table::print_json(&formats.into_iter().collect())?);
        }
        let mut sections = Vec::new();
        if self.markdown {
            sections.push(PAGE_HEAD.to_owned());
        }
        for (format, names) in formats {
            let (mark, quote) = if self.markdown { ("## ", "`") } else { ("", "") };
            let names: Vec<String> =
                names.iter().map(|name| format!("{quote}{name}{quote}")).collect();
            sections.push(format!(
                "{mark}{format} ({})\n\n{}\n",
                names.len(),
                textwrap::fill(&names.join(", "), WIDTH)
            ));
        }
        Ok(write!(std::io::stdout().lock(), "{}", sections.join("\n"))?)
    }
}
