//! Kernels that are nothing but a formula. An invocation takes one element, or one word of narrow
//! ones, and neighbouring invocations store side by side.

use std::cmp::Reverse;

use netkiln_graph::Dim;
use netkiln_plan::affine::upper;
use netkiln_plan::{Formula, Kernel, SiteId};
use netkiln_runtime::gpu::{MAX_INVOCATIONS, Need};

use super::scheduler::{Dispatch, Refusal, Scheduler};
use crate::shader::{Run, Writer, elements, in_word, runs};

/// The statements that store the elements of number `index`, and how many numbers there are.
fn elementwise(writer: &mut Writer, Kernel { shape, store, .. }: &Kernel) -> (String, Dim) {
    let mut axes = Vec::from_iter(0..shape.len());
    axes.sort_by_key(|&axis| Reverse(store.target().at.strides[axis].typical().abs()));
    let (mut runs, mut point) =
        (runs(shape, &axes, &Vec::from_iter(store.affines())), vec![None; shape.len()]);
    let Some((axis, extent)) = runs.last().cloned() else {
        return (writer.formula(store, &point, "").0, Dim::ONE);
    };
    runs.iter().for_each(|run| point[run.0] = Some(String::new()));
    let (each, last) = (in_word(store, &point, (axis, &extent)), runs.len() - 1);
    runs[last].1 = extent.floor_div(&each.into());
    let located = writer.unravel("index", &runs, &mut point);
    point[axis] = Some(format!("at{axis} * {each}"));
    let stored = writer.store_run(
        store,
        &point,
        Run { axis, extent: &extent, results: &vec![String::new(); each] },
    );
    (located + &stored, Dim::product(runs.iter().map(|run| &run.1)))
}

impl Scheduler<'_> {
    /// A dispatch that runs `body` for each `index` below `count`.
    pub fn for_each(
        &self,
        mut writer: Writer,
        (count, rounds): (&Dim, usize),
        body: &str,
        schedule: &str,
    ) -> Result<Dispatch, Refusal> {
        let invocations = upper(count).next_power_of_two().clamp(32, MAX_INVOCATIONS);
        writer.constants(&[("INVOCATIONS", invocations)]);
        let work = format!(
            "fn work(group: i32, local: i32) {{\nvar index = group * INVOCATIONS + local;\n\
             if index >= {} {{ return; }}\n{body}}}\n",
            writer.size(count)
        );
        let groups = count.ceil_div(&invocations.into());
        self.dispatch(writer, vec![(Need::Nothing, work)], (groups, rounds), schedule.to_owned())
    }

    /// Several maps in one dispatch, which must not touch each other's elements.
    pub fn maps(&self, kernels: &[Kernel]) -> Result<Dispatch, Refusal> {
        let (mut writer, mut body, mut total) = (self.writer(), String::new(), Dim::ZERO);
        for kernel in kernels {
            let (statements, count) = elementwise(&mut writer, kernel);
            let end = writer.size(&count);
            body += &format!("if index < {end} {{\n{statements}return;\n}}\nindex -= {end};\n");
            total = total + count;
        }
        self.for_each(writer, (&total, 1), &body, "an invocation for each element or word")
    }

    /// An invocation takes the whole first axis, in order.
    pub fn scatter(&self, Kernel { shape, store, .. }: &Kernel) -> Result<Dispatch, Refusal> {
        let (mut writer, inner) = (self.writer(), Vec::from_iter(1..shape.len()));
        let (located, mut point) =
            writer.locate(shape, &[("index", &inner)], &Vec::from_iter(store.affines()));
        point[0] = Some("row".to_owned());
        let (stored, rows) = (writer.formula(store, &point, "").0, writer.size(&shape[0]));
        let body = format!("{located}for (var row = 0; row < {rows}; row++) {{\n{stored}}}\n");
        self.for_each(writer, (&elements(&shape[1..]), upper(&shape[0])), &body, "updates in order")
    }

    /// Notes a failure on the device, so that the host need not wait to look.
    pub fn check(&self, holds: &Formula, site: SiteId) -> Result<Dispatch, Refusal> {
        let mut writer = self.writer();
        let (statements, value) = writer.formula(holds, &Vec::new(), "");
        let body = format!("{statements}if !{value} {{ {} }}\n", writer.fail(site.0));
        self.for_each(writer, (&Dim::ONE, 1), &body, "one invocation")
    }
}
