//! Places a diagram in rows, from the top down.
//!
//! The arrows from a shape that pass a row share one lane through it, so none crosses a box. Each
//! row is put as near under its sources as room allows.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::Diagram;

pub const BOX_WIDTH: f64 = 210.0;
const GAP: f64 = 14.0;
/// Boxes and lanes in all rows together. A larger picture would be of no use.
const MAX_SLOTS: usize = 2_000_000;

pub struct Placed {
    pub row: usize,
    /// The middle of its box, and then of its lane in each following row that it has one in.
    pub xs: Vec<f64>,
}

/// Each shape comes just below its lowest source; one with no source, just above its highest
/// reader.
fn rows_of(diagram: &Diagram) -> Vec<usize> {
    let mut rows = vec![0; diagram.shapes.len()];
    diagram.arrows().for_each(|(from, to)| rows[to] = rows[to].max(rows[from] + 1));
    let mut highest_reader = BTreeMap::new();
    for (from, to) in diagram.arrows().filter(|&(from, _)| diagram.shapes[from].sources.is_empty())
    {
        highest_reader
            .entry(from)
            .and_modify(|row: &mut usize| *row = rows[to].min(*row))
            .or_insert(rows[to]);
    }
    highest_reader.into_iter().for_each(|(shape, row)| rows[shape] = row - 1);
    rows
}

pub fn place(diagram: &Diagram) -> Result<Vec<Placed>> {
    let rows = rows_of(diagram);
    let mut ends: Vec<usize> = rows.iter().map(|row| row + 1).collect();
    diagram.arrows().for_each(|(from, to)| ends[from] = ends[from].max(rows[to]));
    let slots: usize = ends.iter().zip(&rows).map(|(end, row)| end - row).sum();
    ensure!(
        slots <= MAX_SLOTS,
        "the graph is too tangled to draw as SVG; --fetch can cut it, and DOT has no limit"
    );
    let mut members = vec![Vec::new(); ends.iter().copied().max().unwrap_or(0)];
    (0..rows.len()).for_each(|shape| {
        members[rows[shape]..ends[shape]].iter_mut().for_each(|row| row.push(shape))
    });

    let mut placed: Vec<Placed> = rows.iter().map(|&row| Placed { row, xs: Vec::new() }).collect();
    for (row, members) in members.iter().enumerate() {
        let above = |shape: usize| placed[shape].xs[row - 1 - rows[shape]];
        let slot = |&shape: &usize| {
            let sources = &diagram.shapes[shape].sources;
            if rows[shape] < row {
                return Slot { shape, wanted: above(shape), width: 0.0, weight: 0.01 };
            }
            // A box follows the boxes just above it, and not the lanes beside them. The pull to the
            // middle stops drift.
            let near: Vec<f64> = sources
                .iter()
                .filter(|&&from| rows[from] + 1 == row)
                .map(|&from| above(from))
                .collect();
            let mean = near.iter().sum::<f64>() / near.len().max(1) as f64;
            Slot { shape, wanted: mean - mean.clamp(-GAP, GAP), width: BOX_WIDTH, weight: 1.0 }
        };
        let mut slots: Vec<Slot> = members.iter().map(slot).collect();
        slots.sort_by(|a, b| a.wanted.total_cmp(&b.wanted));
        slots.iter().zip(spread(&slots)).for_each(|(slot, x)| placed[slot.shape].xs.push(x));
    }
    Ok(placed)
}

struct Slot {
    shape: usize,
    wanted: f64,
    width: f64,
    /// How much it minds being moved.
    weight: f64,
}

/// The middles that keep `slots` in order and apart with the least squared movement: neighbours
/// that would overlap merge into runs, which move as one.
fn spread(slots: &[Slot]) -> Vec<f64> {
    struct Run {
        shift: f64,
        weight: f64,
        count: usize,
    }
    let (mut packed, mut end, mut runs) = (Vec::new(), 0.0, Vec::<Run>::new());
    for slot in slots {
        packed.push(end + slot.width / 2.0);
        let mut run =
            Run { shift: slot.wanted - end - slot.width / 2.0, weight: slot.weight, count: 1 };
        while let Some(before) = runs.pop_if(|before| before.shift > run.shift) {
            let weight = before.weight + run.weight;
            let shift = (before.shift * before.weight + run.shift * run.weight) / weight;
            run = Run { shift, weight, count: before.count + run.count };
        }
        runs.push(run);
        end += slot.width + GAP;
    }
    let shifts = runs.iter().flat_map(|run| std::iter::repeat_n(run.shift, run.count));
    packed.into_iter().zip(shifts).map(|(x, shift)| x + shift).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_that_want_one_place_share_it_evenly() {
        let slot = |wanted| Slot { shape: 0, wanted, width: 86.0, weight: 1.0 };
        assert_eq!(spread(&[slot(-500.0), slot(0.0), slot(0.0)]), [-500.0, -50.0, 50.0]);
    }
}
