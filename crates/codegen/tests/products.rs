//! The inner loops of register-blocked products have no spill and no move, whatever surrounds them.

use netkiln_kernel::*;

const UNROLL: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Tile {
    ty: Type,
    /// How integers multiply.
    dot: Dot,
    rows: usize,
    vectors: usize,
    /// Whether the rows are a run-time stride apart, which takes an integer register for each.
    strided: bool,
    /// Whether a vector and many integers are alive across the loops.
    crowded: bool,
}

impl Tile {
    fn element(self) -> Element {
        if self.ty == Type::VF32 { Element::F32 } else { Element::I32 }
    }

    fn update<'b>(self, x: Val<'b>, y: Val<'b>, sum: Val<'b>) -> Val<'b> {
        if self.ty == Type::VF32 {
            return x.mul_add(y, sum);
        }
        let [x, y] = [x, y].map(|factor| factor.reinterpret(self.dot.factors()));
        x.builder.dot(self.dot, x, y, sum)
    }

    /// One iteration, which carries two pointers and then the accumulators.
    fn step<'b>(self, b: &'b Builder, mut carried: Vec<Val<'b>>, stride: Val<'b>) -> Vec<Val<'b>> {
        let (left, right) = (carried[0], carried[1]);
        (carried[0], carried[1]) =
            (left + UNROLL * 4, right + UNROLL * self.vectors * b.lanes() * 4);
        for k in 0..UNROLL {
            let column = |v| {
                b.load_vector(self.element(), right + (k * self.vectors + v) * b.lanes() * 4, None)
            };
            let columns: Vec<Val> = (0..self.vectors).map(column).collect();
            for (row, sums) in carried[2..].chunks_mut(self.vectors).enumerate() {
                let x = b.load_splat(self.element(), left + stride * row + k * 4);
                sums.iter_mut().zip(&columns).for_each(|(sum, &y)| *sum = self.update(x, y, *sum));
            }
        }
        carried
    }

    /// The shape of a convolution: tiles, then the taps of the filter, then the channels.
    fn emit<'b>(self, b: &'b Builder, [input, weights, output, count, stride]: [Val<'b>; 5]) {
        let extra: Vec<Val> = (0..12 * usize::from(self.crowded))
            .map(|at| b.load(Element::Index, input + at * 8))
            .collect();
        let floor =
            if self.crowded { b.load_splat(Element::F32, input) } else { b.float(Type::VF32, 0.0) };
        b.each((0, count, 1), |tile| {
            let bias: Vec<Val> = (0..self.vectors)
                .map(|v| b.load_vector(self.element(), weights + v * b.lanes() * 4, None))
                .collect();
            let sums = b.fold((0, 3, 1), &bias.repeat(self.rows), |y, sums| {
                b.fold((0, count, 1), &sums, |x, sums| {
                    let pointers = [
                        input + tile * 1000 + y * stride + x * 256,
                        weights + y * 512 + x * stride,
                    ];
                    let stride = if self.strided { stride } else { b.index(512) };
                    let carried = [&pointers[..], &sums].concat();
                    b.fold((0, count, UNROLL), &carried, |_, carried| self.step(b, carried, stride))
                        .split_off(2)
                })
            });
            for (position, sum) in sums.into_iter().enumerate() {
                let offset = extra.get(position).copied().unwrap_or(stride);
                b.store(
                    Element::F32,
                    output + tile * 64 + offset + position * b.lanes() * 4,
                    math::silu(sum.to(Type::F32)).max(floor),
                );
            }
        });
    }
}

/// The instructions of each loop that has no label inside it.
fn innermost_loops(listing: &str) -> Vec<Vec<&str>> {
    let bodies = listing.split("\n.L").filter_map(|block| {
        let (label, code) = block.split_once(":\n")?;
        let end = code.lines().position(|line| line.ends_with(&format!(" .L{label}")))?;
        Some(code.lines().take(end + 1).collect::<Vec<_>>())
    });
    bodies.collect()
}

/// `instructions` gives the most that one step of a tile may take.
fn check(
    architecture: Architecture,
    features: Features,
    shapes: &[(Type, usize, usize)],
    instructions: impl Fn(Tile) -> usize,
) {
    let machine = Machine::new(architecture, features, System::Linux);
    let is_arm = architecture == Architecture::Arm64;
    let mut failures = Vec::new();
    for &(ty, rows, vectors) in shapes {
        let can_stride = rows <= if is_arm { 9 } else { 6 };
        for (strided, crowded) in
            [(false, false), (false, true), (can_stride, false), (can_stride, true)]
        {
            let dot =
                [Dot::SignedQuads, Dot::MixedQuads].into_iter().find(|&kind| machine.has_dot(kind));
            let tile = Tile { ty, dot: dot.unwrap_or(Dot::Pairs), rows, vectors, strided, crowded };
            let b = Builder::new(machine.lanes);
            let params = [(); 5].map(|()| b.param(Type::Index));
            // A whole tile and a lower one, as a product with a remainder has.
            let tiles = [tile, Tile { rows: rows - 1, ..tile }];
            b.each((0, params[3], 1), |_| tiles.iter().for_each(|tile| tile.emit(&b, params)));
            let program = Program {
                functions: vec![b.finish("product", None)],
                ..Program::new(machine.lanes)
            };
            let listing = netkiln_codegen::disassemble(
                &netkiln_codegen::compile(&program, &machine).unwrap(),
            );
            let loops = innermost_loops(&listing);
            assert_eq!(loops.len(), tiles.len(), "{listing}");
            for (tile, body) in tiles.into_iter().zip(loops) {
                // Two pointers advance, a counter falls, and a branch goes back. ARM64 adds up each
                // row's address.
                let least =
                    UNROLL * instructions(tile) + 4 + if strided && is_arm { tile.rows } else { 0 };
                if body.len() > least
                    || body.iter().any(|line| line.contains("[rsp") || line.contains("[sp"))
                {
                    failures.push(format!(
                        "{tile:?}: {} instructions for {least}:\n{}",
                        body.len(),
                        body.join("\n")
                    ));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn x86_inner_loops_are_clean() {
    let shapes = [
        (Type::VF32, 6, 2),
        (Type::VF32, 4, 3),
        (Type::VF32, 14, 1),
        (Type::VI32, 5, 2),
        (Type::VI32, 6, 2),
    ];
    check(Architecture::X86, Features::empty(), &shapes, |Tile { ty, rows, vectors, .. }| {
        vectors + rows + rows * vectors * if ty == Type::VF32 { 1 } else { 2 }
    });
}

#[test]
fn avx_vnni_inner_loops_are_clean() {
    let shapes = [(Type::VI32, 6, 2), (Type::VI32, 4, 3)];
    check(Architecture::X86, Features::AVX_VNNI, &shapes, |Tile { rows, vectors, .. }| {
        vectors + rows + rows * vectors
    });
}

#[test]
fn avx512_inner_loops_are_clean() {
    let shapes = [
        (Type::VF32, 6, 4),
        (Type::VF32, 9, 3),
        (Type::VF32, 12, 2),
        (Type::VI32, 6, 4),
        (Type::VI32, 9, 3),
    ];
    check(
        Architecture::X86,
        Features::AVX512 | Features::AVX512_VNNI,
        &shapes,
        |Tile { rows, vectors, .. }| vectors + rows + rows * vectors,
    );
}

#[test]
fn arm64_inner_loops_are_clean() {
    let floats =
        [(6, 4), (9, 3), (12, 2), (5, 5)].map(|(rows, vectors)| (Type::VF32, rows, vectors));
    check(Architecture::Arm64, Features::empty(), &floats, |Tile { rows, vectors, .. }| {
        vectors.div_ceil(2) + rows + rows * vectors
    });
    // Each vector of the panel takes two more instructions, which separate its halves.
    let integers =
        [(6, 4), (9, 3), (12, 2), (5, 5)].map(|(rows, vectors)| (Type::VI32, rows, vectors));
    check(Architecture::Arm64, Features::empty(), &integers, |Tile { rows, vectors, .. }| {
        3 * vectors + rows + 2 * rows * vectors
    });
    check(Architecture::Arm64, Features::DOTPROD, &integers, |Tile { rows, vectors, .. }| {
        vectors.div_ceil(2) + rows + rows * vectors
    });
}
