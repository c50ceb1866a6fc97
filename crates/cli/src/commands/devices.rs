//! `netkiln devices`

use std::io;

use anyhow::Result;
use clap::Args;
use netkiln_driver::{BuildOptions, Device, Model, ModelOptions};
use serde_json::{Value, json};

use crate::table;

/// The most devices that a library looks at.
const MAX_DEVICES: u16 = 32;

const PROBE: &str = "kiln 1\ninput %x \"x\": f32[4]\n%y = neg %x\noutput \"y\" = %y\n";

/// List the GPUs that a library built with --device gpu can run on here
#[derive(Args)]
#[command(after_help = "Example:\n  netkiln devices")]
pub struct Devices {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Devices {
    /// Asks a small library to open each, so the list is just what any library would find.
    pub fn run(self) -> Result<()> {
        let model = Model::from_bytes(PROBE.into(), &ModelOptions::new())?;
        let library = model.compile(&BuildOptions::new().device(Device::Gpu))?;
        let name = |number| library.clone().on_gpu(number).session(1).map(|mut one| one.device());
        let best = name(0);
        let last = if best.is_ok() { MAX_DEVICES } else { 0 };
        let found =
            Vec::from_iter((1..=last).filter_map(|number| Some((number, name(number).ok()?))));
        let default = found
            .iter()
            .find(|one| best.as_ref().is_ok_and(|best| *best == one.1))
            .map(|one| one.0);
        if self.json {
            let entry = |(number, name): &(u16, String)| {
                let is_default = default == Some(*number);
                json!({ "number": number, "name": name, "default": is_default })
            };
            return Ok(table::print_json(
                &json!({ "gpus": found.iter().map(entry).collect::<Value>() }),
            )?);
        }
        if let Err(why) = best {
            return Ok(table::line(&why.to_string())?);
        }
        let row = |(number, name): &(u16, String)| {
            vec![
                number.to_string(),
                name.clone(),
                if default == Some(*number) { "yes" } else { "" }.to_owned(),
            ]
        };
        Ok(table::print(&[">gpu", "name", "default"], &Vec::from_iter(found.iter().map(row)))?)
    }
}

/// What says, above some times, which GPU they are of.
pub fn heading(device: &str) -> Option<String> {
    match device.strip_prefix("software: ") {
        Some(name) => Some(format!("on {name}, a software renderer: these are not a GPU's times")),
        None => (device != "cpu").then(|| format!("on {device}")),
    }
}

pub fn announce(device: &str) -> io::Result<()> {
    heading(device).iter().try_for_each(|line| table::line(line))
}
