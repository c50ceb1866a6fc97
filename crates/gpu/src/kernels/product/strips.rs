//! Weights that stay in their blocks on the device, and the functions that decode them.
//!
//! They are laid out as for a CPU, in [`BlockStrips`]. One load there has the same field of four
//! neighbouring columns, and each word of codes has four depths.

use netkiln_graph::{Blocks, Coding, DType};
use netkiln_plan::{BlockStrips, BufferId, Buffers, Constant, Fields, Slice, Source};

use crate::shader::Writer;

/// The columns in a strip.
const WIDTH: usize = 32;

/// The depths whose codes share some words.
pub const RUN: usize = 32;

pub struct Strips {
    layout: BlockStrips,
    buffer: BufferId,
}

impl Strips {
    pub fn new(blocks: Blocks, buffers: &mut Buffers) -> Strips {
        let layout = BlockStrips { blocks, width: WIDTH };
        let (source, elements) = (Source::Strips(layout.clone().into()), layout.bytes());
        Strips { layout, buffer: buffers.constant(Constant { source, pieces: None, elements }) }
    }

    pub fn bytes_of(blocks: &Blocks) -> usize {
        BlockStrips { blocks: blocks.clone(), width: WIDTH }.bytes()
    }

    pub fn blocks(&self) -> &Blocks {
        &self.layout.blocks
    }

    /// Four columns of the field that begins `offset` bytes into each row of `block`.
    fn field(&self, writer: &mut Writer, dtype: DType, offset: &str) -> String {
        let position =
            format!("(block + ({offset}) * {WIDTH}) / {} + column % {WIDTH}", dtype.size());
        writer.load_quad(self.buffer, dtype, &position)
    }

    /// Declares `right`.
    pub fn declare(&self, writer: &mut Writer) {
        let (format, layout) = (self.blocks().format(), &self.layout);
        writer.declare(&format!(
            "fn block_of(at: i32, column: i32) -> i32 {{
    return {} + quotient(column, {WIDTH}) * {} + quotient(at, {}) * {};\n}}",
            layout.start(),
            layout.strip_bytes(),
            format.size(),
            layout.block_bytes(),
        ));
        let value = match format.coding() {
            Some(coding) => {
                self.declare_parts(writer, &coding);
                let case = |quad| {
                    format!("case {quad} {{ codes = {}; }}\n", codes(&coding, quad, load_word))
                };
                format!(
                    "var codes = vec4(0u);
    switch at % {RUN} / 4 {{\n{}default {{}}\n}}
    let own = factors(block, at, column);
    return (levels(codes, u32(at % 4)) - own.zero) * own.scale - own.minimum;",
                    (0..8).map(case).collect::<String>()
                )
            }
            None => {
                format!("return {};", self.field(writer, format.float().unwrap_or(DType::F32), "0"))
            }
        };
        writer.declare(&format!(
            "fn right(steps: i32, at: i32, column: i32) -> vec4<f32> {{
    if (at >= {}) | (column >= {}) {{ return vec4(0.0); }}
    let block = block_of(at, column);
    {value}\n}}",
            self.blocks().depth(),
            self.blocks().rows(),
        ));
    }

    /// For quantized weights, a `span` of [`RUN`] depths.
    pub fn span(&self) -> Option<String> {
        self.blocks().format().coding().as_ref().map(span)
    }

    /// `factors`, `word` and `levels`.
    fn declare_parts(&self, writer: &mut Writer, coding: &Coding) {
        let (fields, size) = (Fields::of(coding), coding.size);
        let mut floats =
            |dtype, offset: &str| format!("vec4<f32>({})", self.field(writer, dtype, offset));
        let mut scale = floats(coding.scale, "0");
        let zero = match coding.zero {
            Some(zero) => format!("vec4({zero}.0)"),
            None => floats(DType::U8, &fields.offset.to_string()),
        };
        let mut minimum = match coding.has_minimum {
            true => floats(DType::F16, &fields.offset.to_string()),
            false => "vec4(0.0)".to_owned(),
        };
        if let Some(each) = coding.sub_block {
            let mut part = |dtype, start: usize| {
                self.field(writer, dtype, &format!("{start} + at % {size} / {each}"))
            };
            let (own_scale, own_minimum) = match fields.sub_minimums {
                Some(start) => (part(DType::I8, fields.sub_scales), part(DType::U8, start)),
                None if coding.has_minimum => {
                    let both = part(DType::U8, fields.sub_scales);
                    (format!("{both} & vec4(15)"), format!("{both} >> vec4(4u)"))
                }
                None => (part(DType::I8, fields.sub_scales), "vec4(1)".to_owned()),
            };
            scale += &format!(" * vec4<f32>({own_scale})");
            minimum += &format!(" * vec4<f32>({own_minimum})");
        }
        let offset =
            format!("{} + 4 * (at % {size} / {RUN} * {} + number)", fields.codes, coding.bits);
        let word = self.field(writer, DType::U32, &offset);
        let level = coding.table.map_or("code".to_owned(), |table| {
            let words = table
                .as_chunks()
                .0
                .iter()
                .map(|&word| format!("vec4({}u)", u32::from_le_bytes(word)));
            let [a, b, c, d] = &Vec::from_iter(words)[..] else { unreachable!("it has 16 bytes") };
            let [odd, high] = [4, 8].map(|bit| format!("(code & vec4({bit}u)) != vec4(0u)"));
            let word = format!("select(select({a}, {b}, {odd}), select({c}, {d}, {odd}), {high})");
            format!("({word} >> (code % 4u * 8u)) & vec4(255u)")
        });
        writer.declare(&format!(
            "struct Factors {{ scale: vec4<f32>, zero: vec4<f32>, minimum: vec4<f32> }}
fn factors(block: i32, at: i32, column: i32) -> Factors {{
    return Factors({scale}, {zero}, {minimum});
}}
fn word(block: i32, at: i32, column: i32, number: i32) -> vec4<u32> {{ return vec4<u32>({word}); }}
fn levels(codes: vec4<u32>, lane: u32) -> vec4<f32> {{
    let code = (codes >> vec4(8u * lane)) & vec4(255u);
    return vec4<f32>({level});
}}"
        ));
    }
}

fn load_word(number: usize) -> String {
    format!("word(block, at, column, {number})")
}

/// One of a run's eight quads of codes, with each code in a byte.
fn codes(coding: &Coding, quad: usize, word: impl Fn(usize) -> String) -> String {
    let slice = |slice: &Slice| {
        let Slice { from, to, .. } = slice;
        format!(
            "((({} >> vec4({from}u)) << vec4({to}u)) & vec4({}u))",
            word(slice.word),
            slice.mask()
        )
    };
    Vec::from_iter(Slice::of(quad, coding.bits).iter().map(slice)).join(" | ")
}

/// Each word is loaded once, and a scale is applied once for all the depths that share it.
fn span(coding: &Coding) -> String {
    let mut text = "fn span(left_steps: i32, steps: i32, at: i32, column: i32) -> vec4<f32> {
let block = block_of(at, column);\nvar sums = vec4(0.0);\n"
        .to_owned();
    text.extend(
        (0..coding.bits).map(|number| format!("let word{number} = {};\n", load_word(number))),
    );
    let each = coding.sub_block.unwrap_or(RUN).min(RUN);
    for first in (0..RUN).step_by(each) {
        text += &format!("{{\nlet own = factors(block, at + {first}, column);\n");
        text += "var part = vec4(0.0);\nvar inputs = vec4(0.0);\n";
        for quad in first / 4..(first + each) / 4 {
            let codes = codes(coding, quad, |number| format!("word{number}"));
            text += &format!(
                "{{\nlet a = left(left_steps, at + {});\nlet codes = {codes};\ninputs += a;\n",
                4 * quad
            );
            text.extend(
                (0..4).map(|lane| {
                    format!("part += a[{lane}] * (levels(codes, {lane}u) - own.zero);\n")
                }),
            );
            text += "}\n";
        }
        let minimums =
            if coding.has_minimum { " - own.minimum * dot(inputs, vec4(1.0))" } else { "" };
        text += &format!("sums += part * own.scale{minimums};\n}}\n");
    }
    text + "return sums;\n}"
}
