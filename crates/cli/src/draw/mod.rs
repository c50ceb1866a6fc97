//! Pictures of a model, as SVG, DOT or PlantUML.

mod diagram;
mod layout;
pub mod svg;
mod text;

use std::path::Path;

use anyhow::{Result, bail};
pub use diagram::{Diagram, Role};
use netkiln_driver::replace_file;

/// Writes the kind of file that the extension of `path` names.
pub fn write(diagram: &Diagram, path: &Path) -> Result<()> {
    let text = match path.extension().and_then(|extension| extension.to_str()) {
        Some("svg") => svg::graph(diagram)?,
        Some("dot" | "gv") => text::dot(diagram),
        Some("puml" | "plantuml") => text::plantuml(diagram),
        _ => bail!("cannot draw {}: its extension must be .svg, .dot or .puml", path.display()),
    };
    Ok(replace_file(path, text.as_bytes())?)
}
