//! The tiles that a product of many rows can have, and the cost model that chooses among them.

use netkiln_runtime::gpu::MAX_INVOCATIONS;

/// A workgroup's share of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
    /// An invocation's rows, and its fours of columns.
    pub own: [usize; 2],
    /// The depths that pass through shared memory at a time.
    pub step: usize,
    /// The same for cooperative matrices, which hold halves and may count on more memory.
    pub matrix_step: Option<usize>,
}

const fn tile(
    rows: usize,
    columns: usize,
    own: [usize; 2],
    step: usize,
    matrix_step: Option<usize>,
) -> Tile {
    Tile { rows, columns, own, step, matrix_step }
}

/// Each fits the 16 KiB of shared memory that every device has.
const TILES: [Tile; 7] = [
    tile(16, 16, [4, 1], 128, None),
    tile(32, 16, [4, 1], 64, None),
    tile(16, 32, [4, 1], 64, None),
    tile(32, 32, [8, 2], 64, Some(128)),
    tile(64, 32, [8, 1], 32, Some(64)),
    tile(64, 64, [8, 2], 32, Some(32)),
    tile(128, 64, [8, 2], 16, None),
];

const PARTS: [usize; 8] = [1, 2, 3, 4, 6, 8, 16, 32];

// Round figures for a large GPU. The rates are for one cycle of one core, which runs whole
// workgroups.
const CORES: f64 = 128.0;
const MULTIPLY_ADDS: f64 = 128.0;
const MATRIX_MULTIPLY_ADDS: f64 = 1024.0;
const SHARED_ELEMENTS: f64 = 64.0;
const MEMORY_ELEMENTS: f64 = 8.0;

// In cycles.
const MEMORY_LATENCY: f64 = 700.0;
const BARRIERS: f64 = 100.0;
const DISPATCH: f64 = 6000.0;

/// The sizes of a product, and whether it may use cooperative matrices.
pub struct Problem {
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub is_cooperative: bool,
}

impl Problem {
    /// The quickest tile, and into how many parts the depth is cut for as many workgroups.
    pub fn schedule(&self) -> (Tile, usize) {
        let suits = |tile: &Tile| !self.is_cooperative || tile.matrix_step.is_some();
        let choices =
            TILES.into_iter().filter(suits).flat_map(|tile| PARTS.map(|parts| (tile, parts)));
        choices.min_by_key(|&(tile, parts)| self.cycles(tile, parts) as u64).expect("some suit")
    }

    fn cycles(&self, tile: Tile, parts: usize) -> f64 {
        let step = tile.matrix_step.filter(|_| self.is_cooperative).unwrap_or(tile.step);
        let [down, across] = [self.rows.div_ceil(tile.rows), self.columns.div_ceil(tile.columns)];
        let groups = [self.batches, down, across, parts].map(|count| count as f64);
        let turns = (groups.iter().product::<f64>() / CORES).ceil();
        let (results, [own_rows, own_columns]) =
            ((tile.rows * tile.columns) as f64, [tile.own[0] as f64, 4.0 * tile.own[1] as f64]);
        // The cycles of a multiply-add with its operands, and the sums to gather at the end.
        let (each, sums) = match self.is_cooperative {
            true => (1.0 / MATRIX_MULTIPLY_ADDS, results),
            false => (
                1.0 / MULTIPLY_ADDS + (1.0 / own_rows + 1.0 / own_columns) / SHARED_ELEMENTS,
                MAX_INVOCATIONS as f64 * own_rows * own_columns,
            ),
        };
        let loading = ((tile.rows + tile.columns) * step) as f64 / MEMORY_ELEMENTS;
        let in_step = (turns * loading.max(results * step as f64 * each)).max(MEMORY_LATENCY);
        let storing = turns * results / MEMORY_ELEMENTS;
        let joining = if parts > 1 { DISPATCH + storing } else { 0.0 };
        let ending = turns * 2.0 * sums / SHARED_ELEMENTS + storing;
        self.depth.div_ceil(step * parts) as f64 * (in_step + BARRIERS) + ending + joining
    }
}

impl Tile {
    /// For `registers.wgsl`.
    pub fn constants(self) -> Vec<(&'static str, usize)> {
        let Tile { rows, columns, own: [own_rows, own_quads], step, .. } = self;
        let (quads, room) = (rows * columns / 4, (rows + columns) * step / 4);
        let sums = MAX_INVOCATIONS * own_rows * own_quads;
        let rounds = sums.div_ceil(room).next_power_of_two();
        let own = [
            ("OWN_ROWS", own_rows),
            ("OWN_QUADS", own_quads),
            ("SLICES", sums / quads),
            ("ROOM", room),
            ("ROUNDS", rounds),
            ("ROUND_ROWS", own_rows / rounds),
            ("RESULTS", quads.div_ceil(MAX_INVOCATIONS)),
            ("ROUND_RESULTS", (quads / rounds).div_ceil(MAX_INVOCATIONS)),
        ];
        [&self.loads(step)[..], &own].concat()
    }

    /// For `matrices.wgsl`, with matrices of `side` by `side`.
    pub fn matrix_constants(self, side: usize) -> Option<Vec<(&'static str, usize)>> {
        let own = [
            ("SIDE", side),
            ("MATRICES_DOWN", self.rows / 2 / side),
            ("MATRICES_ACROSS", self.columns / 2 / side),
        ];
        Some([self.loads(self.matrix_step?), own].concat())
    }

    fn loads(self, step: usize) -> [(&'static str, usize); 3] {
        let each = |side: usize| side * step / 4 / MAX_INVOCATIONS;
        [("STEP", step), ("LEFT_LOADS", each(self.rows)), ("RIGHT_LOADS", each(self.columns))]
    }
}
