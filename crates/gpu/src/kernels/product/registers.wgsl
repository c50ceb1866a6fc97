// A workgroup passes STEP depths of both operands at a time through shared memory, and loads the
// next into registers meanwhile. An invocation sums OWN_ROWS rows of OWN_QUADS times four columns,
// over one of SLICES shares of the depth, so that a small tile still has many invocations.

const WIDTH = TILE_COLUMNS / 4;
const ACROSS = WIDTH / OWN_QUADS;
const DOWN = TILE_ROWS / OWN_ROWS;
const INVOCATIONS = ACROSS * DOWN * SLICES;
const QUADS = STEP / 4;
const RIGHTS = TILE_ROWS * QUADS;
const IN_ROUND = ROUND_ROWS * DOWN * WIDTH;

// The left operand and then the right one, and in the end the slices' sums.
var<workgroup> staged: array<vec4<Sum>, ROOM>;

// The quads of neighbouring rows are shuffled, which keeps them out of each other's banks.
fn staged_left(row: i32, turn: i32, quad: i32) -> i32 {
    return row * QUADS + (quad ^ (turn & (QUADS - 1)));
}

fn work(group: i32, local: i32) {
    let tile = tile_of(group);
    let x = local & (ACROSS - 1);
    let y = quotient(local, ACROSS) & (DOWN - 1);
    let slice = quotient(local, ACROSS * DOWN);
    let own_row = quotient(local, QUADS);
    let left_quad = local & (QUADS - 1);
    let own_depth = quotient(local, WIDTH);
    let right_column = tile.column + 4 * (local & (WIDTH - 1));
    let right_steps = right_batch(tile.batch);
    var left_steps: array<i32, LEFT_LOADS>;
    var next_lefts: array<left_bits, LEFT_LOADS>;
    var next_rights: array<right_bits, RIGHT_LOADS>;
    var sums: array<vec4<Sum>, OWN_ROWS * OWN_QUADS>;
    unroll i in LEFT_LOADS {
        left_steps[i] = row_steps(tile, own_row + i * (INVOCATIONS / QUADS));
    }
    // The first round only loads.
    for (var next = tile.first; ; next += STEP) {
        if next < tile.end {
            unroll i in RIGHT_LOADS {
                let at = next + own_depth + i * (INVOCATIONS / WIDTH);
                next_rights[i] = right_fetch(right_steps, at, right_column);
            }
            unroll i in LEFT_LOADS {
                next_lefts[i] = left_fetch(left_steps[i], next + 4 * left_quad);
            }
        }
        if next > tile.first {
            for (var turn = 0; turn < QUADS / SLICES; turn++) {
                let quad = slice + turn * SLICES;
                var b: array<vec4<Sum>, 4 * OWN_QUADS>;
                unroll j in OWN_QUADS {
                    unroll k in 4 {
                        b[4 * j + k] = staged[RIGHTS + (4 * quad + k) * WIDTH + x + j * ACROSS];
                    }
                }
                unroll i in OWN_ROWS {
                    let a = staged[staged_left(y + i * DOWN, y, quad)];
                    unroll j in OWN_QUADS {
                        sums[i * OWN_QUADS + j] = sums[i * OWN_QUADS + j] + a.x * b[4 * j]
                            + a.y * b[4 * j + 1] + a.z * b[4 * j + 2] + a.w * b[4 * j + 3];
                    }
                }
            }
        }
        if next >= tile.end { break; }
        workgroupBarrier();
        unroll i in LEFT_LOADS {
            let row = own_row + i * (INVOCATIONS / QUADS);
            staged[staged_left(row, row & (DOWN - 1), left_quad)] = left_decode(next_lefts[i]);
        }
        unroll i in RIGHT_LOADS {
            staged[RIGHTS + local + i * INVOCATIONS] = right_decode(next_rights[i]);
        }
        workgroupBarrier();
    }
    // The slices are added up some rows at a time. An invocation gets every INVOCATIONS-th quad.
    var totals: array<vec4<Sum>, RESULTS>;
    unroll round in ROUNDS {
        workgroupBarrier();
        unroll i in ROUND_ROWS {
            unroll j in OWN_QUADS {
                let at = slice * IN_ROUND + (y + i * DOWN) * WIDTH + x + j * ACROSS;
                staged[at] = sums[(round * ROUND_ROWS + i) * OWN_QUADS + j];
            }
        }
        workgroupBarrier();
        unroll i in ROUND_RESULTS {
            const RESULT = round * IN_ROUND / INVOCATIONS + i;
            let at = local + RESULT * INVOCATIONS - round * IN_ROUND;
            if u32(at) < IN_ROUND {
                for (var other = 0; other < SLICES; other++) {
                    totals[RESULT] += staged[other * IN_ROUND + at];
                }
            }
        }
    }
    // The epilogue is written once, and the totals pass by it.
    for (var at = local; at < TILE_ROWS * WIDTH; at += INVOCATIONS) {
        finish_within(tile, quotient(at, WIDTH), 4 * (at & (WIDTH - 1)), totals[0]);
        unroll i in RESULTS {
            totals[i] = totals[(i + 1) % RESULTS];
        }
    }
}
