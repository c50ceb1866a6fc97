//! `netkiln targets`

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use netkiln_driver::Target;
use serde_json::json;

use crate::table;

/// List the systems, CPU levels and tuning profiles that can be built for
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln targets --json")]
pub struct Targets {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Targets {
    pub fn run(self) -> Result<()> {
        let all = Target::all();
        let platforms = all.chunk_by(|a, b| a.triple() == b.triple());
        let levels =
            platforms.map(|same| (&same[0], same.iter().map(Target::cpu).collect::<Vec<_>>()));
        if self.json {
            let entry = |(target, cpus): (&Target, _)| {
                let extensions = Vec::from_iter(target.extensions());
                let profiles = Vec::from_iter(target.profiles());
                json!({
                    "target": target.triple(),
                    "cpus": cpus,
                    "extensions": extensions,
                    "profiles": profiles,
                })
            };
            return Ok(table::print_json(&levels.map(entry).collect())?);
        }
        let kind = |extension: &str| {
            if extension.is_empty() { "executable".to_owned() } else { format!(".{extension}") }
        };
        let files = |target: &Target| target.extensions().map(kind).collect::<Vec<_>>().join(" ");
        let rows: Vec<_> = levels
            .map(|(target, cpus)| vec![target.triple().into(), cpus.join(", "), files(target)])
            .collect();
        table::print(&["--target", "--cpu", "files"], &rows)?;

        let profiles = |target: &Target| {
            let architecture = target.triple().split('-').next().unwrap_or_default();
            vec![architecture.to_owned(), Vec::from_iter(target.profiles()).join(", ")]
        };
        let rows = Vec::from_iter(BTreeSet::from_iter(all.iter().map(profiles)));
        writeln!(io::stdout())?;
        Ok(table::print(&["architecture", "--tune"], &rows)?)
    }
}
