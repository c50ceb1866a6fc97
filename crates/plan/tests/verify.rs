//! The verifier accepts what the planner makes, and names each kind of damage.

use netkiln_graph::{DType, Symbol, read_kiln};
use netkiln_plan::{Action, Buffer, BufferId, Kernel, Plan, Term, Work, plan, verify};

const MODEL: &str = r#"kiln 1
dim rows min=1 max=9
input %x "x": f32[rows,4]
%w = constant f32[4,4] 0.5
%product = matmul %x, %w
%y = softmax %product axis=1
output "y" = %y
"#;

fn planned() -> Plan {
    plan(&read_kiln(MODEL).unwrap(), false).unwrap()
}

fn kernel(plan: &mut Plan, step: usize) -> &mut Kernel {
    let Action::Run(kernel) = &mut plan.steps[step].action else {
        panic!("step {step} is no kernel")
    };
    kernel
}

fn product(plan: &mut Plan) -> &mut netkiln_plan::Product {
    let Work::Product(product) = &mut kernel(plan, 0).work else {
        panic!("the first step is no product")
    };
    product
}

#[test]
fn a_plan_prints_its_operands_by_role() {
    let text = planned().to_string();
    assert!(
        text.starts_with("product [rows, 4] by [4] left=f32 input0@0[4, 0, 1] right=f32 weights"),
        "{text}"
    );
    assert_eq!(verify(&planned()), Ok(()));
}

#[test]
fn damage_is_named() {
    type Damage = fn(&mut Plan);
    let cases: [(Damage, &str); 8] = [
        (|plan| plan.steps.swap(0, 1), "is read before it is written"),
        (|plan| product(plan).left.buffer = BufferId(99), "there is no buffer 99"),
        (|plan| product(plan).left.buffer = product(plan).right.buffer, "holds weights"),
        (|plan| product(plan).right.dtype = DType::I8, "another element type"),
        (|plan| product(plan).depth.clear(), "its operands do not fit"),
        (
            |plan| product(plan).left.at.strides[0] = Symbol::new("stray", 0, 9).into(),
            "no step has bound",
        ),
        (|plan| kernel(plan, 0).store.terms[0].0 = Term::Cast(1), "comes before an operand"),
        (
            |plan| {
                let target = kernel(plan, 0).store.target().buffer;
                plan.buffers[target] = Buffer::Input(0);
            },
            "cannot be written",
        ),
    ];
    for (damage, expected) in cases {
        let mut plan = planned();
        damage(&mut plan);
        let reason = verify(&plan).expect_err(expected).reason;
        assert!(reason.contains(expected), "`{reason}` does not say `{expected}`");
    }
}
