// A workgroup passes 16 depths of both operands at a time through shared memory, and loads the next
// 16 into registers meanwhile. An invocation sums OWN_ROWS rows of four columns.

const ACROSS = TILE_COLUMNS / 4;
const DOWN = TILE_ROWS / OWN_ROWS;
const INVOCATIONS = ACROSS * DOWN;

// A fifth vector in each row keeps the rows out of each other's banks.
var<workgroup> lefts: array<vec4<Sum>, TILE_ROWS * 5>;
var<workgroup> rights: array<vec4<Sum>, 16 * ACROSS>;

fn work(group: i32, local: i32) {
    let tile = tile_of(group);
    let x = local % ACROSS;
    let y = local / ACROSS;
    let right_steps = right_batch(tile.batch);
    var left_steps: array<i32, LEFT_LOADS>;
    var next_lefts: array<vec4<Sum>, LEFT_LOADS>;
    var next_rights: array<vec4<Sum>, RIGHT_LOADS>;
    var sums: array<vec4<Sum>, OWN_ROWS>;
    unroll i in LEFT_LOADS {
        left_steps[i] = row_steps(tile, (local + i * INVOCATIONS) / 4);
    }
    // The first round only loads.
    for (var next = tile.first; next < tile.end + 16; next += 16) {
        if next < tile.end {
            unroll i in LEFT_LOADS {
                next_lefts[i] = left(left_steps[i], next + local % 4 * 4);
            }
            unroll i in RIGHT_LOADS {
                next_rights[i] = right(right_steps, next + y + i * DOWN, tile.column + 4 * x);
            }
        }
        if next > tile.first {
            for (var quad = 0; quad < 4; quad++) {
                let at = quad * 4 * ACROSS + x;
                let b = array(rights[at], rights[at + ACROSS], rights[at + 2 * ACROSS], rights[at + 3 * ACROSS]);
                unroll i in OWN_ROWS {
                    let a = lefts[(y + i * DOWN) * 5 + quad];
                    sums[i] = sums[i] + a.x * b[0] + a.y * b[1] + a.z * b[2] + a.w * b[3];
                }
            }
        }
        workgroupBarrier();
        unroll i in LEFT_LOADS {
            lefts[(local + i * INVOCATIONS) / 4 * 5 + local % 4] = next_lefts[i];
        }
        unroll i in RIGHT_LOADS {
            rights[local + i * INVOCATIONS] = next_rights[i];
        }
        workgroupBarrier();
    }
    // The epilogue is written once, and the sums pass by it.
    for (var row = y; row < TILE_ROWS; row += DOWN) {
        finish_within(tile, row, 4 * x, sums[0]);
        unroll i in OWN_ROWS {
            sums[i] = sums[(i + 1) % OWN_ROWS];
        }
    }
}
