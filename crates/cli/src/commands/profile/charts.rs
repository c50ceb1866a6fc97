//! The charts of a profile's page, as SVG. Each mark is a link to its layer in the graph.

use std::collections::BTreeMap;

use netkiln_driver::Storage;

use super::Measured;
use crate::draw::svg::{escape, heat_colour};
use crate::steps::layer_name;
use crate::table::amount;

/// The plotting area, which has room for labels to its left and below it.
const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 200.0;

impl Measured {
    /// How hot a row is beside the hottest. The root keeps the many cool ones apart.
    pub(super) fn heats(&self) -> Vec<f64> {
        let limit = self.rows.iter().map(|row| row.ms).fold(f64::MIN_POSITIVE, f64::max);
        self.rows.iter().map(|row| (row.ms / limit).sqrt()).collect()
    }

    /// The position in the graph of a row's box.
    pub(super) fn shape_of(&self, row: usize) -> usize {
        self.signature.inputs.len() + row
    }

    fn link(&self, row: usize, note: &str, mark: &str) -> String {
        let name = escape(layer_name(&self.rows[row].step));
        format!("<a href='#n{}'><title>{name}: {note}</title>{mark}</a>\n", self.shape_of(row))
    }

    /// One call from left to right.
    pub(super) fn timeline(&self) -> String {
        let (mut marks, mut x) = (String::new(), 0.0);
        for (index, (row, heat)) in self.rows.iter().zip(self.heats()).enumerate() {
            let width = 1000.0 * self.share(row);
            let mark = format!(
                "<rect x='{x:.2}' width='{width:.2}' height='1' fill='{}'/>",
                heat_colour(heat)
            );
            marks += &self.link(index, &format!("{} ms", self.milliseconds(row.ms)), &mark);
            x += width;
        }
        format!(
            "<svg class='timeline' viewBox='0 0 1000 1' preserveAspectRatio='none'>\n{marks}</svg>"
        )
    }

    /// Operations each second against operations for each byte, both on logarithmic scales.
    pub(super) fn roofline_chart(&self) -> String {
        let (roofline, heats) = (&self.roofline, self.heats());
        let working = self
            .rows
            .iter()
            .enumerate()
            .filter(|(_, row)| row.is_counted && row.step.operations > 0 && row.step.bytes > 0);
        let mut points: Vec<(usize, f64, f64)> = working
            .map(|(index, row)| {
                (
                    index,
                    row.step.operations as f64 / row.step.bytes as f64,
                    row.rate(row.step.operations),
                )
            })
            .collect();
        points.sort_by(|a, b| heats[a.0].total_cmp(&heats[b.0]));
        let top = roofline.integer_peak.unwrap_or(0.0).max(roofline.float_peak);
        let ridges = roofline
            .bandwidths
            .iter()
            .flat_map(|level| [0.1, 2.0].map(|side| side * top / level.1));
        let across = Decades::around(points.iter().map(|point| point.1).chain(ridges));
        let up = Decades::around(points.iter().map(|point| point.2).chain([top * 1.5, top / 20.0]));
        let (x, y) = (
            |value: f64| across.share(value) * WIDTH,
            |value: f64| (1.0 - up.share(value)) * HEIGHT,
        );

        let mut marks = String::new();
        marks.extend(across.ticks().map(|tick| across_tick(x(tick), &tick.to_string())));
        marks.extend(up.ticks().map(|tick| up_tick(y(tick), &(tick / 1e9).to_string())));
        for &(_, rate) in &roofline.bandwidths {
            let start = across.first().max(up.first() / rate);
            let [x0, y0, x1, y1] = [x(start), y(start * rate), x(top / rate), y(top)];
            marks += &format!("<path class='roof' d='M{x0:.1} {y0:.1}L{x1:.1} {y1:.1}'/>\n");
        }
        let fastest = roofline.bandwidths.iter().map(|level| level.1).fold(0.0, f64::max);
        for peak in roofline.integer_peak.into_iter().chain([roofline.float_peak]) {
            marks += &format!(
                "<path class='roof' d='M{:.1} {:.1}H{WIDTH}'/>\n",
                x(peak / fastest),
                y(peak)
            );
        }
        for (index, intensity, rate) in points {
            let (radius, fill) = (2.0 + 4.0 * heats[index], heat_colour(heats[index]));
            let mark = format!(
                "<circle cx='{:.1}' cy='{:.1}' r='{radius:.1}' fill='{fill}'/>",
                x(intensity),
                y(rate)
            );
            let note = format!(
                "{}FLOP/s, {:.0}% of the roofline",
                amount(rate),
                100.0 * self.reach(&self.rows[index])
            );
            marks += &self.link(index, &note, &mark);
        }
        chart(&marks, "operations for each byte", "GFLOP/s")
    }

    /// Each buffer of the context, at its place and from its first use to its last. Gives the bytes
    /// that they span too.
    pub(super) fn memory_chart(&self) -> (String, usize) {
        let mut lives = BTreeMap::new();
        for (index, row) in self.rows.iter().enumerate() {
            for &storage in row.step.reads.iter().chain(&row.step.writes) {
                if let Storage::Context { buffer, offset, bytes, is_variable } = storage {
                    lives.entry((buffer, offset, bytes, is_variable)).or_insert((index, index)).1 =
                        index;
                }
            }
        }
        let end = lives.keys().map(|&(_, offset, bytes, _)| offset + bytes).max().unwrap_or(0);
        let (count, heats) = (self.rows.len(), self.heats());
        let (x, tall) = (
            |step: usize| step as f64 / count.max(1) as f64 * WIDTH,
            |bytes: usize| bytes as f64 / end.max(1) as f64 * HEIGHT,
        );
        let mut marks = String::new();
        marks.extend(
            (0..=count)
                .step_by(count.div_ceil(6).max(1))
                .map(|step| across_tick(x(step), &step.to_string())),
        );
        marks.extend(
            (0..=4)
                .map(|part| end * part / 4)
                .map(|at| up_tick(HEIGHT - tall(at), &amount(at as f64))),
        );
        for ((_, offset, bytes, is_variable), (first, last)) in lives {
            let (start, stop, fill) = if is_variable {
                (0, count, "#9cc3e8".to_owned())
            } else {
                (first, last + 1, heat_colour(heats[first]))
            };
            let [left, top, width, height] =
                [x(start), HEIGHT - tall(offset + bytes), x(stop - start), tall(bytes)];
            let mark = format!(
                "<rect x='{left:.2}' y='{top:.2}' width='{width:.2}' height='{height:.2}' \
                 fill='{fill}'/>"
            );
            marks += &self.link(first, &format!("{bytes} bytes at {offset}"), &mark);
        }
        (chart(&marks, "kernels, in order", "bytes"), end)
    }
}

/// A logarithmic scale between whole powers of ten.
struct Decades(i32, i32);

impl Decades {
    fn around(values: impl Iterator<Item = f64>) -> Decades {
        let powers = values.map(f64::log10).filter(|power| power.is_finite());
        powers.fold(Decades(i32::MAX, i32::MIN), |all, power| {
            Decades(all.0.min(power.floor() as i32), all.1.max(power.ceil() as i32))
        })
    }

    fn first(&self) -> f64 {
        10f64.powi(self.0)
    }

    fn share(&self, value: f64) -> f64 {
        (value.log10() - f64::from(self.0)) / f64::from(self.1 - self.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.0..=self.1).map(|power| 10f64.powi(power))
    }
}

fn across_tick(x: f64, label: &str) -> String {
    format!(
        "<path class='grid' d='M{x:.1} 0V{HEIGHT}'/><text x='{x:.1}' y='{}'>{label}</text>\n",
        HEIGHT + 14.0
    )
}

fn up_tick(y: f64, label: &str) -> String {
    format!(
        "<path class='grid' d='M0 {y:.1}H{WIDTH}'/><text class='up' x='-5' \
         y='{:.1}'>{label}</text>\n",
        y + 4.0
    )
}

fn chart(marks: &str, across: &str, up: &str) -> String {
    format!(
        "<svg class='chart' viewBox='-64 -10 {} {}'>\n{marks}<text x='{}' y='{}'>{across}</text>\
         <text transform='translate(-52 {}) rotate(-90)'>{up}</text></svg>",
        WIDTH + 84.0,
        HEIGHT + 46.0,
        WIDTH / 2.0,
        HEIGHT + 30.0,
        HEIGHT / 2.0,
    )
}
