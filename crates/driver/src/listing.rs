//! The listing that `-g` writes beside a library, and the debug information that points into it.
//!
//! It has a paragraph for each function, with a line for each node that the function computes or
//! starts.

use std::path::{Path, PathBuf};

use netkiln_cpu::{self as cpu, FunctionInfo, layer_path, mangle};
use netkiln_graph::Source;
use netkiln_module::{DebugInfo, Function, Name, Part, Routine};

use crate::printable::printable;

pub struct Listing {
    pub path: PathBuf,
    pub text: String,
    lines: u32,
}

/// The form in which `DW_AT_description` holds the nodes' own names, which symbols only
/// approximate.
fn description(sources: &[Source]) -> String {
    let entry = |source: &Source| {
        serde_json::json!({
            "layer": *source.name, "operator": *source.operator,
        })
    };
    sources.iter().map(entry).collect::<serde_json::Value>().to_string()
}

fn spelled(source: &Source) -> String {
    format!("{} ({})", source.name, source.operator)
}

impl Listing {
    pub fn beside(library: &Path) -> Listing {
        Listing { path: library.with_added_extension("listing"), text: String::new(), lines: 0 }
    }

    /// Writes the listing of the library `model`.
    pub fn describe(
        &mut self,
        model: &str,
        functions: &[Function],
        infos: &[Option<FunctionInfo>],
    ) -> DebugInfo {
        let producer = format!("Netkiln {}", env!("CARGO_PKG_VERSION"));
        self.line(&format!("// The functions of `{model}`, as {producer} built them."));
        let routine = |(function, info): (&Function, &Option<FunctionInfo>)| match info {
            Some(info) => self.routine(model, function, info),
            None => self.routine(
                model,
                function,
                &FunctionInfo { path: vec![function.name.clone()], ..Default::default() },
            ),
        };
        let routines = functions.iter().zip(infos).map(routine).collect();
        let folder = self
            .path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let file = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        DebugInfo { producer, directory: folder.to_string_lossy().into_owned(), file, routines }
    }

    /// Adds a line, and gives its number. No name can break it, or command a terminal that shows
    /// it.
    fn line(&mut self, text: &str) -> u32 {
        self.text += &printable(text);
        self.text.push('\n');
        self.lines += 1;
        self.lines
    }

    fn routine(&mut self, model: &str, function: &Function, info: &FunctionInfo) -> Routine {
        self.line("");
        let line = self.line(format!("{}: {}", info.path.join("::"), info.description).trim_end());
        if info.parts.is_empty() {
            for layer in &info.layers {
                self.line(&format!("    for {}", spelled(layer)));
            }
        }
        let mut parts: Vec<Part> = Vec::new();
        for part in &info.parts {
            let earlier = info
                .parts
                .iter()
                .position(|other| other == part)
                .and_then(|index| parts.get(index))
                .cloned();
            parts.push(earlier.unwrap_or_else(|| self.part(model, part, line)));
        }
        let (path, symbol) = (info.path.clone(), function.name.clone());
        Routine { name: Name { path, symbol, description: description(&info.layers), line }, parts }
    }

    fn part(&mut self, model: &str, part: &cpu::Part, heading: u32) -> Part {
        match part {
            cpu::Part::Starts(origin) if origin.sources().is_empty() => {
                Part { line: heading, frames: Vec::new() }
            }
            cpu::Part::Starts(origin) => {
                Part { line: self.line(&format!("    run {origin}")), frames: Vec::new() }
            }
            cpu::Part::Computes(sources) => {
                let frame = |source: &Source| {
                    let (path, line) = (
                        layer_path(model, &source.name),
                        self.line(&format!("    {}", spelled(source))),
                    );
                    Name {
                        symbol: mangle(&path),
                        path,
                        description: description(std::slice::from_ref(source)),
                        line,
                    }
                };
                let mut frames: Vec<Name> = sources.iter().map(frame).collect();
                // The others were folded into the first node, so it is the innermost.
                frames.reverse();
                Part { line: frames.last().map_or(heading, |frame| frame.line), frames }
            }
        }
    }
}
