//! Pooling and depthwise convolutions. An invocation takes four channels of one pixel.

use netkiln_graph::{DType, Dim};
use netkiln_plan::{Combine, Kernel, Window};

use super::scheduler::{Dispatch, Refusal, Scheduler};
use crate::shader::arithmetic::{binary, constant, held_as};
use crate::shader::{Run, elements};

impl Scheduler<'_> {
    pub fn window(&mut self, kernel: &Kernel, window: &Window) -> Result<Dispatch, Refusal> {
        let (Kernel { shape, store, .. }, Window { input, taps, combine }) = (kernel, window);
        let (mut writer, channel) = (self.writer(), shape.len() - 1);
        let dtype = if input.dtype.is_float() { DType::F32 } else { DType::I32 };
        // The taps are further axes of the input, which its alignment depends on too.
        let mut tapped = input.clone();
        tapped.at.strides.extend(taps.iter().map(|taps| &taps.pitch * taps.dilation));
        let space: Vec<Dim> =
            shape.iter().cloned().chain(taps.iter().map(|taps| taps.size.into())).collect();
        writer.loader("inputs", &tapped, (&space, &[channel]), dtype);

        let quads = shape[channel].ceil_div(&4.into());
        let runs: Vec<_> =
            shape[..channel].iter().cloned().chain([quads.clone()]).enumerate().collect();
        let runs =
            Vec::from_iter(runs.into_iter().filter(|run| run.0 == channel || !run.1.is_one()));
        let mut point = vec![None; shape.len()];
        let mut body =
            writer.unravel("index", &runs, &mut point) + &format!("let first = at{channel} * 4;\n");
        point[channel] = None;
        let counters = (0..taps.len()).map(|axis| Some(format!("tap{axis}")));
        tapped.at.offset = Dim::ZERO;
        let steps =
            writer.position(&tapped.at, &point.iter().cloned().chain(counters.clone()).collect());

        let (start, update) = match combine {
            Combine::Pool(kind) => {
                let lanes = ["x", "y", "z", "w"].map(|lane| {
                    binary(
                        kind.binary(),
                        input.dtype,
                        &format!("sums.{lane}"),
                        &format!("quad.{lane}"),
                    )
                });
                (constant(kind.identity(input.dtype)), format!("vec4({})", lanes.join(", ")))
            }
            Combine::Weighted(weights) => {
                let mut space = [&space[shape.len()..], &shape[channel..]].concat();
                let mut weights = self.pack(weights, &mut space, &Vec::from_iter(0..=taps.len()));
                writer.loader("weights", &weights, (&space, &[taps.len()]), dtype);
                weights.at.offset = Dim::ZERO;
                let steps = writer.position(&weights.at, &counters.collect());
                ("0".to_owned(), format!("sums + quad * weights({steps}, first)"))
            }
        };
        body += &format!("var sums = vec4<{}>({start});\n", held_as(dtype));
        body += "let inside = true;\n";
        for (axis, own) in taps.iter().enumerate() {
            let output = point[channel - taps.len() + axis].as_deref().unwrap_or("0");
            let (start, extent) = (writer.size(&own.start), writer.size(&own.extent));
            let (size, stride, dilation) = (own.size, own.stride as i32, own.dilation as i32);
            body += &format!(
                "for (var tap{axis} = 0; tap{axis} < {size}; tap{axis}++) {{\n\
                 let input = {start} + {output} * {stride} + tap{axis} * {dilation};\n\
                 let inside = inside & (u32(input) < u32({extent}));\n"
            );
        }
        // A branch around the sum would make each tap's load wait for the tap before it.
        let end = writer.size(&(&quads * 4));
        body += &format!(
            "let quad = inputs({steps}, select({end}, first, inside));\n\
             sums = select(sums, {update}, inside);\n"
        );
        body += &"}\n".repeat(taps.len());
        point[channel] = Some("first".to_owned());
        let results = [0, 1, 2, 3].map(|lane| format!("sums[{lane}]"));
        body += &writer.store_run(
            store,
            &point,
            Run { axis: channel, extent: &shape[channel], results: &results },
        );
        let rounds = taps.iter().fold(1, |rounds: usize, taps| rounds.saturating_mul(taps.size));
        let count = elements(&shape[..channel]) * quads;
        self.for_each(writer, (&count, rounds), &body, "four channels in an invocation")
    }
}
