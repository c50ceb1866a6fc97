//! `netkiln targets`

use anyhow::Result;
use clap::Args;
use netkiln::Target;
use serde_json::json;

use crate::table;

/// List the systems and CPU levels that can be built for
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
        let levels = platforms.map(|same| (same[0].triple(), same.iter().map(Target::cpu).collect::<Vec<_>>()));
        if self.json {
            return Ok(table::print_json(
                &levels.map(|(triple, cpus)| json!({ "target": triple, "cpus": cpus })).collect(),
            )?);
        }
        let rows: Vec<_> = levels.map(|(triple, cpus)| vec![triple.to_owned(), cpus.join(", ")]).collect();
        Ok(table::print(&["--target", "--cpu (the default first)"], &rows)?)
    }
}
