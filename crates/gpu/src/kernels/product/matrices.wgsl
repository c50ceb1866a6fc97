// A workgroup passes 32 depths of both operands at a time through shared memory, as halves. Its
// first four subgroups each sum a quarter of the tile, in cooperative matrices of SIDE by SIDE.

const INVOCATIONS = 256;
const ACROSS = TILE_COLUMNS / 4;
const LEFT_PITCH = 40;
const RIGHT_PITCH = TILE_COLUMNS + 8;

var<workgroup> lefts: array<f16, TILE_ROWS * LEFT_PITCH>;
var<workgroup> rights: array<f16, 32 * RIGHT_PITCH>;
var<workgroup> results: array<f32, TILE_ROWS * TILE_COLUMNS>;

fn work(group: i32, local: i32) {
    let tile = tile_of(group);
    let right_steps = right_batch(tile.batch);
    let top = subgroup.number / 2 * (TILE_ROWS / 2);
    let side = subgroup.number % 2 * (TILE_COLUMNS / 2);
    var sums: array<Sums, MATRICES_DOWN * MATRICES_ACROSS>;
    for (var first = tile.first; first < tile.end; first += 32) {
        for (var item = local; item < TILE_ROWS * 8; item += INVOCATIONS) {
            let quad = vec4<f16>(left(row_steps(tile, item / 8), first + item % 8 * 4));
            unroll lane in 4 {
                lefts[item / 8 * LEFT_PITCH + item % 8 * 4 + lane] = quad[lane];
            }
        }
        for (var item = local; item < 32 * ACROSS; item += INVOCATIONS) {
            let column = item % ACROSS * 4;
            let quad = vec4<f16>(right(right_steps, first + item / ACROSS, tile.column + column));
            unroll lane in 4 {
                rights[item / ACROSS * RIGHT_PITCH + column + lane] = quad[lane];
            }
        }
        workgroupBarrier();
        if subgroup.number < 4 {
            for (var k = 0; k < 32; k += SIDE) {
                unroll i in MATRICES_DOWN {
                    let a = coopLoadT<Lefts>(&lefts[(top + i * SIDE) * LEFT_PITCH + k], u32(LEFT_PITCH));
                    unroll j in MATRICES_ACROSS {
                        let b = coopLoadT<Rights>(&rights[k * RIGHT_PITCH + side + j * SIDE], u32(RIGHT_PITCH));
                        sums[i * MATRICES_ACROSS + j] = coopMultiplyAdd(a, b, sums[i * MATRICES_ACROSS + j]);
                    }
                }
            }
        }
        workgroupBarrier();
    }
    if subgroup.number < 4 {
        unroll i in MATRICES_DOWN {
            unroll j in MATRICES_ACROSS {
                let at = (top + i * SIDE) * TILE_COLUMNS + side + j * SIDE;
                coopStoreT(sums[i * MATRICES_ACROSS + j], &results[at], u32(TILE_COLUMNS));
            }
        }
    }
    workgroupBarrier();
    for (var at = 4 * local; at < TILE_ROWS * TILE_COLUMNS; at += 4 * INVOCATIONS) {
        let quad = vec4(results[at], results[at + 1], results[at + 2], results[at + 3]);
        finish_within(tile, at / TILE_COLUMNS, at % TILE_COLUMNS, quad);
    }
}
