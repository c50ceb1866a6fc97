// A product of few rows is bound by reading its weights, so they go straight to registers. A
// workgroup takes some columns of one row, and its invocations share out the depth in SLICES.

const ACROSS = TILE_COLUMNS / 4;
const INVOCATIONS = ACROSS * SLICES;

var<workgroup> partials: array<vec4<Sum>, INVOCATIONS>;

fn work(group: i32, local: i32) {
    let tile = tile_of(group);
    let slice = local / ACROSS;
    let column = local % ACROSS * 4;
    let left_steps = row_steps(tile, 0);
    let right_steps = right_batch(tile.batch);
    var sums = vec4<Sum>();
    if tile.column + column < column_count() {
        for (var first = slice * SPAN; first < depth(); first += SLICES * SPAN) {
            sums += span(left_steps, right_steps, first, tile.column + column);
        }
    }
    partials[local] = sums;
    for (var gap = SLICES / 2; gap > 0; gap /= 2) {
        workgroupBarrier();
        if slice < gap { partials[local] += partials[local + gap * ACROSS]; }
    }
    if slice == 0 { finish_within(tile, 0, column, partials[local]); }
}
