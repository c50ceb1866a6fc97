// A workgroup takes ROWS rows, each with LANES invocations, which are PITCH apart. A long row may
// be cut into PARTS, for as many workgroups.

struct Place { row: i32, part: i32, lane: i32, first: i32, end: i32 }

fn place_of(group: i32, local: i32) -> Place {
    let lane = (local / PITCH) % LANES;
    let row = group / PARTS * ROWS + select(local % ROWS, local / LANES, PITCH == 1);
    let part = group % PARTS;
    let each = (row_length() + PARTS - 1) / PARTS;
    // Invocations that have no row still reach each barrier.
    let end = select(0, min(row_length(), (part + 1) * each), row < row_count());
    return Place(row, part, lane, part * each + lane, end);
}

var<workgroup> partials: array<Held, INVOCATIONS>;
