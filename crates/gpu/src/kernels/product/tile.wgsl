// Which TILE_ROWS by TILE_COLUMNS of the result a workgroup takes, and which part of the depth.

struct Tile { batch: i32, row: i32, column: i32, part: i32, first: i32, end: i32 }

fn tile_of(group: i32) -> Tile {
    let across = max((column_count() + TILE_COLUMNS - 1) / TILE_COLUMNS, 1);
    let down = max((row_count() + TILE_ROWS - 1) / TILE_ROWS, 1);
    let line = quotient(group, across);
    let matrix = quotient(line, down);
    let part = matrix % PARTS;
    let each = (depth() + GRAIN * PARTS - 1) / (GRAIN * PARTS) * GRAIN;
    let row = (line - matrix * down) * TILE_ROWS;
    let column = (group - line * across) * TILE_COLUMNS;
    return Tile(matrix / PARTS, row, column, part, part * each, min(depth(), (part + 1) * each));
}

// Rows past the last read the last again, and are not stored.
fn row_steps(tile: Tile, row: i32) -> i32 {
    return left_batch(tile.batch) + left_row(min(tile.row + row, row_count() - 1));
}

fn finish_within(tile: Tile, row: i32, column: i32, sums: vec4<Sum>) {
    if (tile.row + row < row_count()) & (tile.column + column < column_count()) {
        finish(tile.batch, tile.row + row, tile.column + column, tile.part, sums);
    }
}
