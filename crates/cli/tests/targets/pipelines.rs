//! The inner loops of products do not stall in `llvm-mca`'s models of ARM cores.

use crate::support::Folder;

const FLOATS: &str = "input %x \"x\": f32[96,256]\n%w = constant f32[256,256] 0.5";
const STEPS: &str = "input %q \"q\": u8[96,256]
%wide = cast %q to=i16
%zero = constant i16[1,1] 117
%x = sub %wide, %zero
%w = constant i8[256,256] 3";

/// The operands of each product, its level, its instruction, and the multiply-adds that one of
/// those does.
const PRODUCTS: [(&str, &str, &str, usize); 3] = [
    (FLOATS, "armv8-a", "fmla", 4),
    (STEPS, "armv8-a", "smlal", 4),
    (STEPS, "armv8.2-a+dotprod", "sdot", 16),
];

/// Each core, and the least share of its multipliers' rate that a loop must reach. The last runs in
/// order.
const CORES: [(&str, f64); 4] =
    [("neoverse-n1", 0.95), ("neoverse-v1", 0.95), ("neoverse-v2", 0.95), ("cortex-a55", 0.4)];

/// Of the loops with no label inside, the one that has the instruction most often. Its branch is
/// left out.
fn hottest_loop<'a>(listing: &'a str, instruction: &str) -> Vec<&'a str> {
    let loops = listing.split("\n.L").filter_map(|block| {
        let (label, code) = block.split_once(":\n")?;
        Some(code[..code.find(&format!(" .L{label}\n"))?].rsplit_once('\n')?.0)
    });
    loops.max_by_key(|body| body.matches(instruction).count()).unwrap().lines().collect()
}

fn cycles(folder: &Folder, core: &str, body: &[&str]) -> f64 {
    const ITERATIONS: f64 = 200.0;
    folder.write("loop.s", body.join("\n"));
    let flags = format!("-mtriple=aarch64 -mcpu={core} -iterations={ITERATIONS}");
    let total =
        folder.shell(&format!("llvm-mca-19 {flags} loop.s | sed -n 's/^Total Cycles: *//p'"));
    total.trim().parse::<f64>().unwrap() / ITERATIONS
}

#[test]
fn arm_inner_loops_keep_the_multipliers_busy() {
    let (folder, mut slow) = (Folder::new(), Vec::new());
    for (operands, level, instruction, products) in PRODUCTS {
        folder.write(
            "m.kiln",
            format!("kiln 1\n{operands}\n%y = matmul %x, %w\noutput \"y\" = %y\n"),
        );
        let listing = folder.netkiln(&format!(
            "opt m.kiln --emit assembly --target aarch64-unknown-linux-gnu --cpu {level}"
        ));
        let body = hottest_loop(&listing, instruction);
        let multiplies: Vec<&str> =
            body.iter().copied().filter(|line| line.contains(instruction)).collect();
        for (core, least) in CORES {
            let whole = cycles(&folder, core, &body);
            let (rate, share) = (
                (multiplies.len() * products) as f64 / whole,
                cycles(&folder, core, &multiplies) / whole,
            );
            let (count, all, percent) = (multiplies.len(), body.len(), 100.0 * share);
            let line = format!(
                "{count} {instruction} of {all} on {core}: {rate:.1} multiply-adds a cycle, \
                 {percent:.0}%"
            );
            slow.extend((share < least).then_some(line));
        }
    }
    assert!(slow.is_empty(), "{}", slow.join("\n"));
}
