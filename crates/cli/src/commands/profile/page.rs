//! A profile as one page of HTML. It has no script, and fetches nothing.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Measured;
use super::totals::{self, Layer};
use crate::draw::Diagram;
use crate::draw::svg::{self, escape};
use crate::steps::node_names;
use crate::table::amount;

/// `nodes` are the names of all the model's nodes.
pub fn page(
    name: &str,
    threads: u16,
    measured: &Measured,
    nodes: &BTreeSet<String>,
) -> Result<String> {
    let mut diagram =
        Diagram::of_steps(measured.rows.iter().map(|row| &row.step), &measured.signature);
    for (index, (row, heat)) in measured.rows.iter().zip(measured.heats()).enumerate() {
        let shape = &mut diagram.shapes[measured.shape_of(index)];
        shape.heat = Some(heat);
        shape.detail = format!("{:.1}% {}", 100.0 * measured.share(row), shape.detail);
        shape.note = format!("{} ms. {}", measured.milliseconds(row.ms), shape.note);
    }
    let layers = measured.layers();
    let timed: BTreeSet<&str> = layers.iter().flat_map(|layer| node_names(&layer.nodes)).collect();
    let untimed: Vec<String> = nodes
        .iter()
        .filter(|node| !timed.contains(node.as_str()))
        .map(|node| escape(node))
        .collect();
    let operator =
        |operator: &totals::Operator| format!("<tr>{}</tr>\n", cells(&operator.cells(measured)));
    let (memory, context_bytes) = measured.memory_chart();
    Ok(format!(
        include_str!("page.html.in"),
        style = include_str!("page.css"),
        name = escape(name),
        total_ms = measured.total_ms,
        threads = threads,
        kernels = measured.rows.len(),
        timeline = measured.timeline(),
        graph = svg::graph(&diagram)?,
        limits = measured.roofline,
        roofline = measured.roofline_chart(),
        context = amount(context_bytes as f64),
        memory = memory,
        operators = totals::by_operator(&layers).iter().map(operator).collect::<String>(),
        rows = layers.iter().map(|layer| layer_row(measured, layer)).collect::<String>(),
        untimed = if untimed.is_empty() { "None".to_owned() } else { untimed.join(", ") },
    ))
}

fn cells(texts: &[String]) -> String {
    texts.iter().map(|text| format!("<td>{}</td>", escape(text))).collect()
}

/// The nodes that are fused with a layer stand under its name, where a browser's search finds them.
fn layer_row(measured: &Measured, layer: &Layer) -> String {
    let fused: String = node_names(&layer.nodes)
        .iter()
        .skip(1)
        .map(|node| format!("<br>{}", escape(node)))
        .collect();
    let link = format!("<a href='#n{}'>{}</a>", measured.shape_of(layer.row), escape(layer.name));
    format!("<tr><td>{link}{fused}</td>{}</tr>\n", cells(&layer.cells(measured, false)[1..]))
}
