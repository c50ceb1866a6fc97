//! Collects a shader's declarations, with the buffers and the sizes that they use.
//!
//! Each buffer is a binding of its own, so layers that differ only in their tensors have the same
//! text. A buffer is an array of words, which functions that are declared last read and write.

use indexmap::{IndexMap, IndexSet};
use netkiln_graph::{DType, Dim};
use netkiln_plan::{Buffer, BufferId, Buffers};
use netkiln_runtime::gpu::{GROUPS_IN_ROW, Need};

use super::arithmetic::{self, decode, encode, held_as, is_wide};
use crate::options::Interface;

#[derive(Clone, Copy, Default)]
struct Access {
    is_written: bool,
    /// Invocations may write different parts of one word.
    is_atomic: bool,
    /// Four words are read or written at once.
    is_vector: bool,
    /// Fewer are written at once, which a part of a vector cannot safely be.
    has_narrow_stores: bool,
}

/// Four neighbours as memory holds them. Bits of zero stand for zeros.
pub(super) struct Quad {
    pub bits: String,
    pub ty: String,
    /// The function that makes numbers of them.
    pub decoder: &'static str,
}

/// One half of a size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Word {
    pub size: Dim,
    pub is_high: bool,
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub buffer: BufferId,
    pub is_written: bool,
    /// It may be so although it is only read.
    pub is_declared_writable: bool,
}

#[derive(Clone, Debug)]
pub struct Shader {
    /// The text for each need, best first.
    pub variants: Vec<(Need, String)>,
    pub bindings: Vec<Binding>,
    pub words: Vec<Word>,
    pub groups: Dim,
}

pub struct Writer {
    /// The word that takes the least site at which an invocation has failed.
    pub(super) fault: BufferId,
    declarations: String,
    bindings: IndexMap<BufferId, Access>,
    words: IndexSet<Word>,
}

impl Writer {
    pub fn new(fault: BufferId) -> Writer {
        let (bindings, words) = Default::default();
        Writer { fault, declarations: String::new(), bindings, words }
    }

    pub fn declare(&mut self, text: &str) {
        self.declarations.extend([text, "\n"]);
    }

    pub fn constants(&mut self, constants: &[(&str, usize)]) {
        self.declarations.push_str(&constants_text(constants));
    }

    /// Declares a function that gives `size`.
    pub fn extent(&mut self, name: &str, size: &Dim) {
        let size = self.size(size);
        self.declare(&format!("fn {name}() -> i32 {{ return {size}; }}"));
    }

    fn word(&mut self, size: &Dim, is_high: bool) -> String {
        format!("sizes.word{}", self.words.insert_full(Word { size: size.clone(), is_high }).0)
    }

    /// `size` as an `i32`.
    pub fn size(&mut self, size: &Dim) -> String {
        size.as_const().map_or_else(|| self.word(size, false), arithmetic::integer)
    }

    /// `size` in 64 bits.
    pub(super) fn wide_size(&mut self, size: &Dim) -> String {
        match size.as_const() {
            Some(known) => format!("vec2({}u, {}u)", known as u32, known as u64 >> 32),
            None if size.lower_bound() >= i32::MIN.into()
                && size.upper_bound() <= i32::MAX.into() =>
            {
                format!("extend({})", self.size(size))
            }
            None => {
                format!("vec2<u32>(vec2({}, {}))", self.word(size, false), self.word(size, true))
            }
        }
    }

    fn bind(&mut self, buffer: BufferId, note: impl FnOnce(&mut Access)) -> usize {
        let entry = self.bindings.entry(buffer);
        let number = entry.index();
        note(entry.or_default());
        number
    }

    /// The element at `position`.
    pub fn load(&mut self, buffer: BufferId, dtype: DType, position: &str) -> String {
        let number = self.bind(buffer, |_| {});
        decode(dtype, &format!("load{}_{number}({position})", 8 * dtype.size()))
    }

    /// Four elements of at most 32 bits, from a position that is a multiple of four.
    pub fn load_quad(&mut self, buffer: BufferId, dtype: DType, position: &str) -> String {
        let Quad { bits, decoder, .. } = self.fetch_quad(buffer, dtype, position);
        format!("{decoder}({bits})")
    }

    pub(super) fn fetch_quad(&mut self, buffer: BufferId, dtype: DType, position: &str) -> Quad {
        let number = self.bind(buffer, |access| access.is_vector |= dtype.size() == 4);
        let (decoder, width, ty) = match dtype {
            DType::I8 => ("signed_bytes", 32, "u32"),
            DType::U8 => ("unsigned_bytes", 32, "u32"),
            DType::I16 => ("signed_shorts", 64, "vec2<u32>"),
            DType::F16 => ("halves", 64, "vec2<u32>"),
            DType::BF16 => ("bfloats", 64, "vec2<u32>"),
            DType::F32 => ("bitcast<vec4<f32>>", 128, "vec4<u32>"),
            DType::I32 | DType::U32 => ("vec4<i32>", 128, "vec4<u32>"),
            _ => {
                let lanes = [0, 1, 2, 3]
                    .map(|lane| self.load(buffer, dtype, &format!("{position} + {lane}")));
                let ty = format!("vec4<{}>", held_as(dtype));
                return Quad { bits: format!("{ty}({})", lanes.join(", ")), ty, decoder: "" };
            }
        };
        let bits = format!("load{width}_{number}(({position}) >> 2u)");
        Quad { bits, ty: ty.to_owned(), decoder }
    }

    /// The statement that stores four `words` at a position that is a multiple of four.
    pub(super) fn store_quad(&mut self, buffer: BufferId, position: &str, words: &str) -> String {
        let number =
            self.bind(buffer, |access| (access.is_written, access.is_vector) = (true, true));
        format!("store128_{number}(({position}) >> 2u, {words});\n")
    }

    /// The statement that stores `value` at `position`.
    pub(super) fn store(
        &mut self,
        buffer: BufferId,
        dtype: DType,
        position: &str,
        value: &str,
    ) -> String {
        let number = self.bind(buffer, |access| {
            (access.is_written, access.has_narrow_stores) = (true, true);
            access.is_atomic |= dtype.size() < 4;
        });
        let bits = if is_wide(dtype) { 64 } else { 8 * dtype.size() };
        format!("store{bits}_{number}({position}, {});\n", encode(dtype, value))
    }

    /// The statement that fails the call at `site`.
    pub fn fail(&mut self, site: usize) -> String {
        let number =
            self.bind(self.fault, |access| (access.is_written, access.is_atomic) = (true, true));
        format!("atomicMin(&buffer{number}[0], {site}u);")
    }

    /// Each of `bodies` has `fn work(group: i32, local: i32)` and the constant `INVOCATIONS`.
    pub fn finish(
        mut self,
        bodies: Vec<(Need, String)>,
        groups: Dim,
        (interface, buffers): (Interface, &Buffers),
    ) -> Shader {
        // The last row of workgroups may have some to spare.
        let guard = match groups.upper_bound() > GROUPS_IN_ROW as i64 {
            true => format!("if group >= {} {{ return; }}", self.size(&groups)),
            false => String::new(),
        };
        let (mut common, mut bindings) = (self.declarations, Vec::new());
        for (number, (&buffer, &access)) in self.bindings.iter().enumerate() {
            // WebGPU lets a dispatch use one block of memory in only one way.
            let is_constant = matches!(buffers[buffer], Buffer::Constant(_));
            let is_declared_writable =
                access.is_written || (interface == Interface::WebGpu && !is_constant);
            common.push_str(&accessors(number, access, is_declared_writable));
            bindings.push(Binding { buffer, is_written: access.is_written, is_declared_writable });
        }
        if !self.words.is_empty() {
            let fields: String =
                (0..self.words.len()).map(|word| format!("word{word}: i32, ")).collect();
            let space = match interface {
                Interface::Vulkan => "var<immediate>".to_owned(),
                Interface::WebGpu => format!("@group(0) @binding({}) var<uniform>", bindings.len()),
            };
            common.push_str(&format!("struct Sizes {{ {fields}}}\n{space} sizes: Sizes;\n"));
        }
        let is_usable =
            |body: &(Need, String)| interface == Interface::Vulkan || body.0 == Need::Nothing;
        let whole = |(need, body): (Need, String)| {
            let enabled = "enable f16;\nenable wgpu_cooperative_matrix;\n";
            let enabled = if need.is_of_matrices() { enabled } else { "" };
            (need, [enabled, &common, &body, &entry(need, &guard)].concat())
        };
        let variants = bodies.into_iter().filter(is_usable).map(whole).collect();
        Shader { variants, bindings, words: self.words.into_iter().collect(), groups }
    }
}

pub fn constants_text(constants: &[(&str, usize)]) -> String {
    constants.iter().map(|(name, value)| format!("const {name} = {value};\n")).collect()
}

/// `loadBITS_N` and `storeBITS_N`, whose positions count units of that many bits.
fn accessors(number: usize, access: Access, is_writable: bool) -> String {
    let is_vector = access.is_vector && !access.has_narrow_stores;
    let (element, load, store) = match access {
        Access { is_atomic: true, .. } => {
            ("atomic<u32>", "atomicLoad(&buffer#[at])", "atomicStore(&buffer#[at], bits);")
        }
        _ if is_vector => ("vec4<u32>", "buffer#[at >> 2u][at & 3]", ""),
        _ => ("u32", "buffer#[at]", "buffer#[at] = bits;"),
    };
    let quad = match is_vector {
        true => "buffer#[at]",
        false => "vec4(load64_#(2 * at), load64_#(2 * at + 1))",
    };
    let mode = if is_writable { "read_write" } else { "read" };
    let mut text = format!(
        "@group(0) @binding(#) var<storage, {mode}> buffer#: array<{element}>;
fn load32_#(at: i32) -> u32 {{ return {load}; }}
fn load8_#(at: i32) -> u32 {{ return load32_#(at >> 2u) >> (u32(at & 3) * 8u); }}
fn load16_#(at: i32) -> u32 {{ return load32_#(at >> 1u) >> (u32(at & 1) * 16u); }}
fn load64_#(at: i32) -> vec2<u32> {{ return vec2(load32_#(2 * at), load32_#(2 * at + 1)); }}
fn load128_#(at: i32) -> vec4<u32> {{ return {quad}; }}\n"
    );
    if access.is_written && is_vector {
        text += "fn store128_#(at: i32, bits: vec4<u32>) { buffer#[at] = bits; }\n";
    } else if access.is_written {
        text += &format!(
            "fn store32_#(at: i32, bits: u32) {{ {store} }}
fn store64_#(at: i32, bits: vec2<u32>) {{
    store32_#(2 * at, bits.x);
    store32_#(2 * at + 1, bits.y);
}}
fn store128_#(at: i32, bits: vec4<u32>) {{
    store64_#(2 * at, bits.xy);
    store64_#(2 * at + 1, bits.zw);
}}\n"
        );
    }
    if access.is_atomic {
        text += "fn merge#(at: i32, mask: u32, bits: u32, shift: u32) {
    atomicAnd(&buffer#[at], ~(mask << shift));
    atomicOr(&buffer#[at], bits << shift);
}
fn store8_#(at: i32, bits: u32) { merge#(at >> 2u, 0xffu, bits, u32(at & 3) * 8u); }
fn store16_#(at: i32, bits: u32) { merge#(at >> 1u, 0xffffu, bits, u32(at & 1) * 16u); }\n";
    }
    text.replace('#', &number.to_string())
}

/// Where subgroups are needed, `subgroup` has an invocation's place among them.
fn entry(need: Need, guard: &str) -> String {
    let (declared, params, kept) = match need {
        Need::Nothing => ("", "", ""),
        _ => (
            "struct Subgroup { number: i32, count: i32, lane: i32 }
var<private> subgroup: Subgroup;",
            "@builtin(subgroup_id) number: u32, @builtin(num_subgroups) count: u32,
    @builtin(subgroup_invocation_id) lane: u32",
            "subgroup = Subgroup(i32(number), i32(count), i32(lane));",
        ),
    };
    format!(
        "{declared}
@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) place: vec3<u32>,
    @builtin(local_invocation_index) local: u32, {params}) {{
    let group = i32(place.x + place.y * {GROUPS_IN_ROW}u);
    {guard}{kept}
    work(group, i32(local));
}}\n"
    )
}
