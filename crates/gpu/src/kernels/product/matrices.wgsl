// A workgroup passes STEP depths of both operands at a time through shared memory, as halves, and
// loads the next into registers meanwhile. Its first four subgroups each sum a quarter of the tile,
// in cooperative matrices of SIDE by SIDE.

const INVOCATIONS = 256;
const WIDTH = TILE_COLUMNS / 4;
const QUADS = STEP / 4;
// Two more vectors in each row keep the rows out of each other's banks.
const LEFT_PITCH = QUADS + 2;
const RIGHT_PITCH = WIDTH + 2;

var<workgroup> lefts: array<vec4<f16>, TILE_ROWS * LEFT_PITCH>;
var<workgroup> rights: array<vec4<f16>, STEP * RIGHT_PITCH>;
var<workgroup> results: array<vec4<f32>, TILE_ROWS * WIDTH>;

fn work(group: i32, local: i32) {
    let tile = tile_of(group);
    let own_row = quotient(local, QUADS);
    let left_quad = local & (QUADS - 1);
    let own_depth = quotient(local, WIDTH);
    let right_quad = local & (WIDTH - 1);
    let right_steps = right_batch(tile.batch);
    let top = (subgroup.number >> 1u) * (TILE_ROWS / 2);
    let side = (subgroup.number & 1) * (WIDTH / 2);
    var left_steps: array<i32, LEFT_LOADS>;
    var next_lefts: array<left_bits, LEFT_LOADS>;
    var next_rights: array<right_bits, RIGHT_LOADS>;
    var sums: array<Sums, MATRICES_DOWN * MATRICES_ACROSS>;
    unroll i in LEFT_LOADS {
        left_steps[i] = row_steps(tile, own_row + i * (INVOCATIONS / QUADS));
    }
    // The first round only loads.
    for (var next = tile.first; ; next += STEP) {
        if next < tile.end {
            unroll i in RIGHT_LOADS {
                let at = next + own_depth + i * (INVOCATIONS / WIDTH);
                next_rights[i] = right_fetch(right_steps, at, tile.column + 4 * right_quad);
            }
            unroll i in LEFT_LOADS {
                next_lefts[i] = left_fetch(left_steps[i], next + 4 * left_quad);
            }
        }
        if (next > tile.first) & (subgroup.number < 4) {
            for (var k = 0; k < STEP; k += SIDE) {
                unroll i in MATRICES_DOWN {
                    let a = coopLoadT<Lefts>(&lefts[(top + i * SIDE) * LEFT_PITCH + (k >> 2u)], u32(LEFT_PITCH));
                    unroll j in MATRICES_ACROSS {
                        let b = coopLoadT<Rights>(&rights[k * RIGHT_PITCH + side + j * SIDE / 4], u32(RIGHT_PITCH));
                        sums[i * MATRICES_ACROSS + j] = coopMultiplyAdd(a, b, sums[i * MATRICES_ACROSS + j]);
                    }
                }
            }
        }
        if next >= tile.end { break; }
        workgroupBarrier();
        unroll i in LEFT_LOADS {
            let row = own_row + i * (INVOCATIONS / QUADS);
            lefts[row * LEFT_PITCH + left_quad] = vec4<f16>(left_decode(next_lefts[i]));
        }
        unroll i in RIGHT_LOADS {
            let at = own_depth + i * (INVOCATIONS / WIDTH);
            rights[at * RIGHT_PITCH + right_quad] = vec4<f16>(right_decode(next_rights[i]));
        }
        workgroupBarrier();
    }
    if subgroup.number < 4 {
        unroll i in MATRICES_DOWN {
            unroll j in MATRICES_ACROSS {
                let at = (top + i * SIDE) * WIDTH + side + j * SIDE / 4;
                coopStoreT(sums[i * MATRICES_ACROSS + j], &results[at], u32(WIDTH));
            }
        }
    }
    workgroupBarrier();
    for (var at = local; at < TILE_ROWS * WIDTH; at += INVOCATIONS) {
        finish_within(tile, quotient(at, WIDTH), 4 * (at & (WIDTH - 1)), results[at]);
    }
}
