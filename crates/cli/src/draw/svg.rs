//! A diagram as SVG.

use anyhow::Result;

use super::layout::{self, BOX_WIDTH, Placed};
use super::{Diagram, Role};
use crate::table::{abridged, printable};

const BOX_HEIGHT: f64 = 36.0;
const ROW_PITCH: f64 = 58.0;
const MARGIN: f64 = 8.0;
/// What fits across a box.
const CHARACTERS: usize = 30;

/// `text` for an element's content or a quoted attribute, in XML or HTML.
pub fn escape(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    entities.iter().fold(printable(text), |text, (plain, entity)| text.replace(plain, entity))
}

/// From pale yellow at 0 to red at 1. Black text can be read on all of it.
pub fn heat_colour(heat: f64) -> String {
    format!("hsl({:.0},92%,{:.0}%)", 50.0 - 44.0 * heat, 95.0 - 35.0 * heat)
}

/// The box of each shape has the id `n` and its position.
pub fn graph(diagram: &Diagram) -> Result<String> {
    let placed = layout::place(diagram)?;
    let edges = placed.iter().flat_map(|shape| {
        shape.xs.iter().copied().chain([-0.5, 0.5].map(|side| shape.xs[0] + side * BOX_WIDTH))
    });
    let (left, right) =
        edges.fold((0.0f64, 0.0f64), |(left, right), x| (left.min(x), right.max(x)));
    let bottom = placed.iter().map(|shape| top(shape.row) + BOX_HEIGHT).fold(0.0, f64::max);
    let (left, width, height) = (left - MARGIN, right - left + 2.0 * MARGIN, bottom + MARGIN);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width:.0}' height='{height:.0}' \
         viewBox='{left:.0} 0 {width:.0} {height:.0}' font-family='monospace' font-size='11' \
         text-anchor='middle'>\n\
         <rect x='{left:.0}' width='{width:.0}' height='{height:.0}' fill='white'/>\n\
         <marker id='head' markerWidth='6' markerHeight='6' refX='6' refY='3' orient='90'>\
         <path d='M0 0L6 3L0 6z' fill='#667'/></marker>\n<g fill='none' stroke='#889'>\n"
    );
    placed.iter().filter(|shape| shape.xs.len() > 1).for_each(|shape| svg += &lane(shape));
    for (from, to) in diagram.arrows() {
        let (from, to) = (&placed[from], &placed[to]);
        let (x, y) = (from.xs[to.row - 1 - from.row], top(to.row - 1) + BOX_HEIGHT);
        let end = to.xs[0] + (x - to.xs[0]).clamp(-BOX_WIDTH, BOX_WIDTH) / 3.0;
        svg +=
            &format!("<path d='M{x:.0} {y}{}' marker-end='url(#head)'/>\n", bend(x, end, to.row));
    }
    svg.extend(diagram.back_edges.iter().map(|&(from, to)| back_edge(&placed[from], &placed[to])));
    svg += "</g>\n";
    for (index, (shape, place)) in diagram.shapes.iter().zip(&placed).enumerate() {
        let (fill, radius) = match (shape.role, shape.heat) {
            (Role::Port, _) => ("#dcebfa".to_owned(), BOX_HEIGHT / 2.0),
            (Role::Work, heat) => (heat.map_or("#f5f5f0".to_owned(), heat_colour), 4.0),
        };
        let mut detail = printable(&shape.detail);
        if let Some((end, _)) = detail.char_indices().nth(CHARACTERS) {
            detail.replace_range(detail.floor_char_boundary(end - 1).., "…");
        }
        let [name, detail, note] =
            [&abridged(&printable(&shape.name), CHARACTERS), &detail, &shape.note]
                .map(|text| escape(text));
        svg += &format!(
            "<g id='n{index}' transform='translate({:.0} {})'><title>{note}</title>\
             <rect x='{}' width='{BOX_WIDTH}' height='{BOX_HEIGHT}' rx='{radius}' fill='{fill}' \
             stroke='#667'/>\
             <text y='15' font-weight='bold'>{name}</text><text y='29'>{detail}</text></g>\n",
            place.xs[0],
            top(place.row),
            -BOX_WIDTH / 2.0,
        );
    }
    Ok(svg + "</svg>\n")
}

fn top(row: usize) -> f64 {
    MARGIN + row as f64 * ROW_PITCH
}

/// A curve over the gap above `row`.
fn bend(from: f64, to: f64, row: usize) -> String {
    let (y, middle) = (top(row), top(row) - (ROW_PITCH - BOX_HEIGHT) / 2.0);
    format!("C{from:.0} {middle} {to:.0} {middle} {to:.0} {y}")
}

/// A dashed arrow that goes up beside the head of a loop, and comes down onto its corner.
fn back_edge(end: &Placed, head: &Placed) -> String {
    let (side, corner) = (head.xs[0] + BOX_WIDTH / 2.0 + MARGIN / 2.0, BOX_WIDTH / 2.0 - MARGIN);
    format!(
        "<path d='M{:.0} {}v4H{side:.0}V{}H{:.0}v7' stroke='#c60' stroke-dasharray='4 3' \
         marker-end='url(#head)'/>\n",
        end.xs[0],
        top(end.row) + BOX_HEIGHT,
        top(head.row) - 7.0,
        head.xs[0] + corner,
    )
}

/// The line that carries a shape's result past other rows.
fn lane(shape: &Placed) -> String {
    let pass = |(row, pair): (usize, &[f64])| match pair[0] == pair[1] {
        true => format!("v{ROW_PITCH}"),
        false => format!("{}v{BOX_HEIGHT}", bend(pair[0], pair[1], row)),
    };
    let passes: String = (shape.row + 1..).zip(shape.xs.windows(2)).map(pass).collect();
    format!("<path d='M{:.0} {}{passes}'/>\n", shape.xs[0], top(shape.row) + BOX_HEIGHT)
}
