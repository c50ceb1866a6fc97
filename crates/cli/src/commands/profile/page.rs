//! A profile as one page of HTML. It has no script, and fetches nothing.

use anyhow::Result;

use super::Measured;
use crate::draw::Diagram;
use crate::draw::svg::{self, escape};
use crate::table::amount;

pub fn page(name: &str, threads: u16, measured: &Measured) -> Result<String> {
    let mut diagram = Diagram::of_steps(measured.rows.iter().map(|row| &row.step), &measured.signature);
    for (index, (row, heat)) in measured.rows.iter().zip(measured.heats()).enumerate() {
        let shape = &mut diagram.shapes[measured.shape_of(index)];
        shape.heat = Some(heat);
        shape.detail = format!("{:.1}% {}", 100.0 * measured.share(row), shape.detail);
        shape.note = format!("{} ms. {}", measured.milliseconds(row.ms), shape.note);
    }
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
        rows = slowest_first(measured),
    ))
}

fn slowest_first(measured: &Measured) -> String {
    let mut rows: Vec<_> = measured.rows.iter().enumerate().collect();
    rows.sort_by(|a, b| b.1.ms.total_cmp(&a.1.ms));
    let line = |(index, row)| {
        let cells = measured.cells(row, false);
        let figures: String = cells[1..].iter().map(|cell| format!("<td>{}</td>", escape(cell))).collect();
        format!("<tr><td><a href='#n{}'>{}</a></td>{figures}</tr>\n", measured.shape_of(index), escape(&cells[0]))
    };
    rows.into_iter().map(line).collect()
}
