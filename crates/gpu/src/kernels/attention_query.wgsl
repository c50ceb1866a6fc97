// A workgroup takes one query, as a decoder has it. Each invocation scores one key of a block, and
// then sums four features over a slice of the block.

const SLICES = INVOCATIONS / ACROSS;

var<workgroup> scores: array<f32, INVOCATIONS>;
var<workgroup> partials: array<vec4<f32>, INVOCATIONS>;

fn work(group: i32, local: i32) {
    let head = quotient(group, query_count());
    let own = group - head * query_count();
    let x = local % ACROSS;
    let slice = local / ACROSS;
    let end = keys_end(own);
    var peak = -infinity();
    var total = 0.0;
    var sums = vec4<f32>();
    for (var first = keys_start(own); first < end; first += INVOCATIONS) {
        var product = 0.0;
        for (var feature = 0; feature < DEPTH; feature += 4) {
            product += dot(query(head, own, feature), key(head, min(first + local, end - 1), feature));
        }
        workgroupBarrier();
        scores[local] = seen_score(head, own, first + local, product);
        workgroupBarrier();
        // Each slice keeps a peak of its own until the end.
        for (var at = slice; at < min(INVOCATIONS, end - first); at += SLICES) {
            let higher = max(peak, scores[at]);
            let scale = share_of(peak, higher);
            let share = share_of(scores[at], higher);
            peak = higher;
            total = total * scale + share;
            sums = sums * scale + share * value(head, first + at, 4 * x);
        }
    }
    workgroupBarrier();
    partials[local] = sums;
    if x == 0 {
        scores[slice] = peak;
        scores[SLICES + slice] = total;
    }
    workgroupBarrier();
    if slice == 0 {
        for (var other = 1; other < SLICES; other++) {
            let higher = max(peak, scores[other]);
            let scale = share_of(peak, higher);
            let share = share_of(scores[other], higher);
            peak = higher;
            total = total * scale + share * scores[SLICES + other];
            sums = sums * scale + share * partials[other * ACROSS + x];
        }
        finish(head, own, 4 * x, averaged(sums, total));
    }
}
