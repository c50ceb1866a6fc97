//! Steps as functions of `(context, inputs, outputs)`. A failure is left in the context, and skips
//! what follows.

use std::cell::RefCell;

use netkiln_graph::{Dim, Fault, Origin, Symbol};
use netkiln_kernel::{Binary, Builder, Element, Global, Op, Type, Val};
use netkiln_plan::{Action, Buffer, Extern, Formula, Offload, SiteId, View};
use netkiln_runtime::context::{self, Field};
use netkiln_runtime::{externs, size};

use super::Generator;
use super::functions::Part;
use super::task::Tasks;
use crate::emit::{Argument, Body, Frame, Point};
use crate::kernel::Job;
use crate::report::StepInfo;

type Step = netkiln_plan::Step<Job>;

/// The most steps, or calls of further drivers, in one function. Register allocation is slow on
/// long ones.
const MAX_STEPS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Call,
    /// Resetting, saving or restoring variables. That leaves the pool untouched, and is in no
    /// report or trace.
    Variables,
}

/// A step whose own functions have been made.
enum Ready<'a> {
    /// With their number among the steps of a call, if they are one.
    Tasks(Tasks, Option<usize>, &'a Origin),
    Offload(&'a Offload, Option<usize>),
    Call(Global),
    Inline(&'a Step, Vec<Global>),
}

struct Driver<'a, 'b> {
    generator: &'a Generator<'a>,
    frame: Frame<'b>,
    /// The context, the inputs and the outputs.
    params: [Val<'b>; 3],
    block: Val<'b>,
    purpose: Purpose,
}

fn may_fail(step: &Step) -> bool {
    match &step.action {
        Action::Run(Job::Kernel(kernel)) => kernel.may_fault(),
        Action::Run(Job::Chain(chain)) => chain.links.iter().any(may_fail),
        Action::Fill { .. } | Action::Seed(_) => false,
        _ => true,
    }
}

impl Generator<'_> {
    pub(super) fn driver(&self, steps: &[Step], purpose: Purpose) -> Global {
        let ready: Vec<(Ready, bool)> = if steps.len() <= MAX_STEPS {
            steps.iter().map(|step| (self.prepare(step, purpose), may_fail(step))).collect()
        } else {
            let parts = steps.chunks(steps.len().div_ceil(MAX_STEPS).max(MAX_STEPS));
            parts
                .map(|part| (Ready::Call(self.driver(part, purpose)), part.iter().any(may_fail)))
                .collect()
        };
        let b = self.builder();
        let params = [Type::Index; 3].map(|ty| b.param(ty));
        let resolve = |argument| self.resolve(&b, params, argument);
        let block_bytes = |(step, _): &(Ready, bool)| match step {
            Ready::Tasks(tasks, ..) => tasks.block_bytes(),
            Ready::Inline(Step { action: Action::Extern(call), .. }, _) => {
                externs::block_bytes(call.tensors.iter().map(|(shape, _)| shape.len()))
            }
            _ => 0,
        };
        let block = b.stack(ready.iter().map(block_bytes).fold(8, usize::max));
        let origins = RefCell::default();
        Driver {
            generator: self,
            frame: self.frame(&b, &resolve, &origins),
            params,
            block,
            purpose,
        }
        .sequence(&ready);
        let part = |origin: Origin| match steps.iter().any(|step| {
            step.origin == origin && !matches!(step.action, Action::Run(_) | Action::Fill { .. })
        }) {
            true => Part::Computes(origin.sources().to_vec()),
            false => Part::Starts(origin),
        };
        self.add_function(
            &b,
            "steps",
            &Origin::default(),
            "",
            origins.take().into_iter().map(part).collect(),
        )
    }

    fn prepare<'a>(&self, step: &'a Step, purpose: Purpose) -> Ready<'a> {
        if let Action::Offload(offload) = &step.action {
            let is_reported = purpose == Purpose::Call && offload.command.is_some();
            return Ready::Offload(offload, is_reported.then(|| self.report_offload(offload)));
        }
        let Some(tasks) = self.tasks(step) else {
            return Ready::Inline(
                step,
                step.inner().iter().map(|inner| self.driver(inner, purpose)).collect(),
            );
        };
        self.scratch_bytes.borrow_mut().extend(tasks.scratch_bytes.iter().cloned());
        let number = (purpose == Purpose::Call).then(|| {
            let mut steps = self.steps.borrow_mut();
            steps.push(StepInfo::new(
                step,
                self.plan,
                (self.memory, self.symbols.end()),
                tasks.description.clone(),
                self.machine,
            ));
            steps.len() - 1
        });
        Ready::Tasks(tasks, number, &step.origin)
    }

    fn resolve<'b>(
        &self,
        b: &'b Builder,
        [context, inputs, outputs]: [Val<'b>; 3],
        argument: Argument,
    ) -> Val<'b> {
        let listed = |list: Val<'b>, index: usize| {
            b.load(Element::Index, list + index * self.machine.address_bytes)
        };
        match &argument {
            Argument::Context => context,
            Argument::Site(site) => b.address(self.site_names) + self.site_offsets[site.0],
            Argument::Size(size) => self.symbols.evaluate(context, size, self.machine),
            Argument::Address(buffer, offset) => {
                let base = match self.plan.buffers[*buffer] {
                    Buffer::Input(index) => listed(inputs, index),
                    Buffer::Output(index) => listed(outputs, index),
                    Buffer::Constant(_) if self.linkage.weights.whole().is_some() => {
                        Field::Weights.read(context)
                    }
                    Buffer::Constant(_) => {
                        listed(Field::Weights.read(context), self.memory.parts[buffer.0])
                    }
                    _ => context + self.symbols.end(),
                };
                base + self.symbols.evaluate(
                    context,
                    &(&self.memory.offsets[buffer.0] + offset),
                    self.machine,
                )
            }
        }
    }
}

impl<'b> Driver<'_, 'b> {
    fn context(&self) -> Val<'b> {
        self.params[0]
    }

    fn is_ok(&self) -> Val<'b> {
        Field::Status.read(self.context()).eq(0)
    }

    fn sequence(&self, steps: &[(Ready, bool)]) {
        for (index, (step, may_fail)) in steps.iter().enumerate() {
            match step {
                Ready::Tasks(tasks, number, origin) => {
                    self.frame.enter(origin);
                    self.run(tasks, *number);
                }
                Ready::Offload(offload, number) => {
                    self.trace(*number);
                    self.generator.offload(&self.frame, self.context(), offload, *number);
                }
                Ready::Call(driver) => self.call(*driver),
                Ready::Inline(step, inner) => {
                    self.frame.enter(&step.origin);
                    self.inline(&step.action, inner);
                }
            }
            if *may_fail && index + 1 < steps.len() {
                return self.frame.b.when(self.is_ok(), || self.sequence(&steps[index + 1..]));
            }
        }
    }

    fn call(&self, driver: Global) {
        self.frame.b.call(driver, &self.params, None);
    }

    fn trace(&self, number: Option<usize>) {
        let (b, context) = (self.frame.b, self.context());
        if let Some(number) = number.filter(|_| self.generator.linkage.trace) {
            let (hook, user) = (Field::Trace.read(context), Field::TraceUser.read(context));
            let arguments = [hook, user, b.index(number), b.index(-1)];
            b.when(hook.ne(0), || b.effect(Op::CallIndirect, &arguments));
        }
    }

    fn run(&self, tasks: &Tasks, number: Option<usize>) {
        let (b, context) = (self.frame.b, self.context());
        self.trace(number);
        tasks.write_arguments(&self.frame, self.block);
        let count = self.frame.size(&tasks.count);
        let is_few = match tasks.shared_from as i64 {
            _ if self.frame.machine.is_micro() => b.int(Type::Bool, 1),
            fewest if self.purpose == Purpose::Variables || tasks.count.upper_bound() < fewest => {
                b.int(Type::Bool, 1)
            }
            fewest => count.lt(fewest),
        };
        let call =
            |function, arguments: [Val<'b>; 4]| Vec::from_iter(b.call(function, &arguments, None));
        b.branch(
            is_few,
            || call(tasks.function, [self.block, b.index(0), count, Field::Scratch.read(context)]),
            || {
                call(
                    self.generator.pool.run,
                    [Field::Pool.read(context), b.address(tasks.function), self.block, count],
                )
            },
        );
    }

    fn value(&self, formula: &Formula) -> Val<'b> {
        Body::new(&self.frame, formula).value(&Point::scalar(Vec::new()))
    }

    fn fail(&self, fault: Fault, site: SiteId) {
        context::fail(self.context(), fault, (self.frame.resolve)(Argument::Site(site)));
    }

    fn call_extern(&self, call: &Extern) {
        let tensor = |(shape, view): &(Vec<Dim>, View)| externs::Tensor {
            address: self.frame.address(view, &[]),
            dtype: view.dtype,
            shape: shape.iter().map(|extent| self.frame.size(extent)).collect(),
        };
        let call = externs::Call {
            symbol: &self.generator.linkage.extern_symbols[&call.operator],
            attributes: &call.attributes,
            tensors: call.tensors.iter().map(tensor).collect(),
            inputs: call.inputs,
            node: (self.frame.resolve)(Argument::Site(call.site)),
        };
        call.emit(&mut self.generator.program.borrow_mut(), self.context(), self.block);
    }

    fn inline(&self, action: &Action<Job>, inner: &[Global]) {
        let (b, context) = (self.frame.b, self.context());
        match action {
            Action::Check { holds, fault, site } => {
                b.when(!self.value(holds), || self.fail(*fault, *site))
            }
            Action::Bind { sizes, site } => {
                let values: Vec<Val> = sizes.iter().map(|(_, size)| self.value(size)).collect();
                let within = |((symbol, _), value): (&(Symbol, Formula), &Val<'b>)| {
                    let below = symbol
                        .ceiling()
                        .map(|ceiling| value.le(self.frame.size(ceiling).to(Type::I64)));
                    below
                        .into_iter()
                        .fold(size::is_within(*value, symbol, self.frame.machine), |all, one| {
                            all & one
                        })
                };
                let all_within = sizes
                    .iter()
                    .zip(&values)
                    .map(within)
                    .reduce(|all, one| all & one)
                    .expect("some are bound");
                b.when(!all_within, || self.fail(Fault::Bound, *site));
                b.when(all_within, || {
                    for ((symbol, _), value) in sizes.iter().zip(&values) {
                        self.generator.symbols.write(context, symbol, *value);
                    }
                });
            }
            Action::Seed(view) => {
                let state = Field::Generator.read(context) + 0x9e37_79b9_7f4a_7c15_u64 as i64;
                Field::Generator.write(context, state);
                b.store(Element::I64, self.frame.address(view, &[]), split_mix(state));
            }
            Action::Extern(call) => self.call_extern(call),
            Action::If { condition, .. } => {
                let arm = |index: usize| {
                    self.call(inner[index]);
                    Vec::new()
                };
                let condition = self.value(condition);
                b.when(self.is_ok(), || drop(b.branch(condition, || arm(0), || arm(1))));
            }
            Action::While { go_on, .. } => {
                b.repeat_while(self.value(go_on), &[], |carried| {
                    self.call(inner[0]);
                    (self.is_ok() & self.value(go_on), carried)
                });
            }
            Action::Run(_) | Action::Fill { .. } | Action::Offload(_) => {
                unreachable!("these are prepared")
            }
        }
    }
}

/// SplitMix64's finalizer, which turns a counter into well-mixed bits.
fn split_mix(state: Val) -> Val {
    let rounds: [(i32, u64); 3] =
        [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
    rounds
        .into_iter()
        .fold(state, |x, (shift, factor)| (x ^ x.binary(Binary::ShrU, shift)) * factor as i64)
}
