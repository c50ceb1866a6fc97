//! A diagram in the languages of Graphviz and PlantUML. Names appear only in labels, never as
//! identifiers.

use super::{Diagram, Role};
use crate::table::printable;

pub fn dot(diagram: &Diagram) -> String {
    // Graphviz reads entities in any label.
    let escape = |text: &str| {
        printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    let mut text = "digraph model {\n  node [shape=box, fontname=monospace];\n".to_owned();
    for (index, shape) in diagram.shapes.iter().enumerate() {
        let style = if shape.role == Role::Port { ", style=rounded" } else { "" };
        text += &format!(
            "  n{index} [label=\"{}\\n{}\"{style}];\n",
            escape(&shape.name),
            escape(&shape.detail)
        );
    }
    text.extend(diagram.arrows().map(|(from, to)| format!("  n{from} -> n{to};\n")));
    for (from, to) in &diagram.back_edges {
        text += &format!("  n{from} -> n{to} [style=dashed, constraint=false];\n");
    }
    text + "}\n"
}

pub fn plantuml(diagram: &Diagram) -> String {
    let mut text = "@startuml\n".to_owned();
    for (index, shape) in diagram.shapes.iter().enumerate() {
        let kind = if shape.role == Role::Port { "storage" } else { "rectangle" };
        text += &format!(
            "{kind} \"{}\\n{}\" as n{index}\n",
            literal(&shape.name),
            literal(&shape.detail)
        );
    }
    text.extend(diagram.arrows().map(|(from, to)| format!("n{from} --> n{to}\n")));
    text.extend(diagram.back_edges.iter().map(|(from, to)| format!("n{from} ..> n{to}\n")));
    text + "@enduml\n"
}

/// Nearly all punctuation is markup to PlantUML or its preprocessor, so it is written by number. A
/// few marks are harmless alone after a letter or a digit.
fn literal(text: &str) -> String {
    let text = printable(text);
    let spell = |(before, c): (char, char)| match c {
        // Some releases fail on the numbers of these two. No variable is defined for a `$` to
        // begin.
        '\\' => "\\\\".to_owned(),
        '$' => c.to_string(),
        _ if before == '\\' => format!("&#{};", c as u32),
        _ if c.is_alphanumeric()
            || c == ' '
            || (before.is_alphanumeric() && "/_.,:-[]".contains(c)) =>
        {
            c.to_string()
        }
        _ => format!("&#{};", c as u32),
    };
    [' '].into_iter().chain(text.chars()).zip(text.chars()).map(spell).collect()
}
