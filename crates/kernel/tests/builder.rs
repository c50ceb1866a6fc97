//! What the builder simplifies as it goes.

use netkiln_kernel::*;

#[test]
fn address_arithmetic_is_folded_shared_and_hoisted() {
    let b = Builder::new(8);
    let [base, row] = [Type::Index; 2].map(|ty| b.param(ty));
    b.each((0, 64, 4), |column| {
        let at = |below: i32| base + (row + below) * 16 * 4 + column;
        let _unused = b.load(Element::F32, at(2));
        b.store(Element::F32, at(0), b.load(Element::F32, at(1)));
    });
    let program = Program { functions: vec![b.finish("copy_row", None)], ..Program::new(8) };
    let expected = "lanes 8

func @copy_row(%0: index, %1: index) {
  %2: index = mul %1, 64
  %3: index = add %0, %2
  for 0, 64, 4 (%4) {
    %5: index = add %3, %4
    %6: f32 = load.f32 %5[64]
    store.f32 %5, %6
  }
}
";
    assert_eq!(program.to_string(), expected);
}

/// The second strand shares the first one's `add`, and so waits for it.
#[test]
fn strands_take_turns() {
    let b = Builder::new(8);
    let base = b.param(Type::Index);
    let common = b.load(Element::F32, base);
    b.interleaved(2, |strand| {
        let address = base + 4 * (strand + 1);
        let x = b.load(Element::F32, address);
        b.store(Element::F32, address, x * x * (common + common));
    });
    let program = Program { functions: vec![b.finish("scale", None)], ..Program::new(8) };
    let text = program.to_string();
    let ops = text.split_whitespace().filter(|word| word.starts_with(['l', 'm', 'a', 's']));
    assert_eq!(
        ops.skip(2).collect::<Vec<_>>().join(" "),
        "load.f32 load.f32 mul mul add mul mul store.f32 store.f32",
        "{text}"
    );
}
