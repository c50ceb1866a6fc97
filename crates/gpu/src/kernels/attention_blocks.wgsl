// A workgroup takes 32 queries, and passes over the keys 32 at a time, so that no score reaches
// memory. Each query keeps its greatest score so far, and its sums are scaled down as that grows.
// An invocation has OWN queries, four keys of a block, and four of every 32 features of the result.

const DOWN = 32 / OWN;
const INVOCATIONS = 8 * DOWN;

// Rows of eight vectors. A ninth keeps the rows out of each other's banks.
var<workgroup> lefts: array<vec4<f32>, 32 * 9>;
var<workgroup> rights: array<vec4<f32>, 32 * 9>;
var<workgroup> partials: array<f32, 32 * 8>;

fn work(group: i32, local: i32) {
    let blocks = (query_count() + 31) / 32;
    let head = quotient(group, blocks);
    let first_query = (group - head * blocks) * 32;
    let last_query = min(first_query + 31, query_count() - 1);
    let x = local % 8;
    let y = local / 8;
    let end = keys_end(last_query);
    var peaks: array<f32, OWN>;
    var totals: array<f32, OWN>;
    var sums: array<vec4<f32>, OWN * CHUNKS>;
    // The keys or the values that shared memory gets next, which load while it is in use.
    var next: array<vec4<f32>, OWN>;
    unroll i in OWN {
        peaks[i] = -infinity();
        let at = keys_start(first_query) + y + i * DOWN;
        if at < end { next[i] = key(head, at, 4 * x); }
    }
    for (var first = keys_start(first_query); first < end; first += 32) {
        var scores: array<vec4<f32>, OWN>;
        for (var feature = 0; feature < max(DEPTH, 1); feature += 32) {
            workgroupBarrier();
            unroll i in OWN {
                let row = y + i * DOWN;
                lefts[row * 9 + x] = query(head, min(first_query + row, last_query), feature + 4 * x);
                rights[row * 9 + x] = next[i];
                if feature + 32 < DEPTH {
                    next[i] = key(head, min(first + row, end - 1), feature + 32 + 4 * x);
                } else {
                    next[i] = value(head, min(first + row, end - 1), 4 * x);
                }
            }
            workgroupBarrier();
            for (var quad = 0; quad < 8; quad++) {
                let at = x * 9 + quad;
                let b = mat4x4(rights[at], rights[at + 72], rights[at + 144], rights[at + 216]);
                unroll i in OWN {
                    scores[i] += lefts[(y + i * DOWN) * 9 + quad] * b;
                }
            }
        }
        unroll i in OWN {
            let own = min(first_query + y + i * DOWN, last_query);
            unroll j in 4 {
                scores[i][j] = seen_score(head, own, first + x + 8 * j, scores[i][j]);
            }
            partials[(y + i * DOWN) * 8 + x] = max(max(scores[i].x, scores[i].y), max(scores[i].z, scores[i].w));
        }
        workgroupBarrier();
        unroll i in OWN {
            var peak = peaks[i];
            unroll other in 8 {
                peak = max(peak, partials[(y + i * DOWN) * 8 + other]);
            }
            let shares = shares_of(scores[i], peak);
            let scale = share_of(peaks[i], peak);
            peaks[i] = peak;
            totals[i] = totals[i] * scale + shares.x + shares.y + shares.z + shares.w;
            lefts[(y + i * DOWN) * 9 + x] = shares;
            unroll chunk in CHUNKS {
                sums[i * CHUNKS + chunk] *= scale;
            }
        }
        unroll chunk in CHUNKS {
            workgroupBarrier();
            unroll i in OWN {
                let row = y + i * DOWN;
                rights[row * 9 + x] = next[i];
                if chunk + 1 < CHUNKS {
                    next[i] = value(head, min(first + row, end - 1), 32 * (chunk + 1) + 4 * x);
                } else {
                    next[i] = key(head, min(first + 32 + row, end - 1), 4 * x);
                }
            }
            workgroupBarrier();
            for (var quad = 0; quad < 8; quad++) {
                let at = quad * 9 + x;
                let b = mat4x4(rights[at], rights[at + 72], rights[at + 144], rights[at + 216]);
                unroll i in OWN {
                    sums[i * CHUNKS + chunk] += b * lefts[(y + i * DOWN) * 9 + quad];
                }
            }
        }
    }
    workgroupBarrier();
    unroll i in OWN {
        partials[(y + i * DOWN) * 8 + x] = totals[i];
    }
    workgroupBarrier();
    // The epilogue is written once, and the sums pass by it.
    for (var item = 0; item < OWN * CHUNKS; item++) {
        let row = y + item / CHUNKS * DOWN;
        var total = 0.0;
        unroll other in 8 {
            total += partials[row * 8 + other];
        }
        if first_query + row <= last_query {
            finish(head, first_query + row, item % CHUNKS * 32 + 4 * x, averaged(sums[0], total));
        }
        unroll i in SUMS {
            sums[i] = sums[(i + 1) % SUMS];
        }
    }
}
