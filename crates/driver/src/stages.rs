//! What a model becomes on its way to machine code, for tools to show.

use netkiln_cpu::StepInfo;
use netkiln_plan::Decision;

use crate::{BuildOptions, Model, Result, Target, compile};

/// A stage after the graph.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// Before any level of CPU has had a say.
    Fused,
    Plan,
    Kernels,
    Assembly,
}

/// The steps of a call on one level of CPU, and the reasons for them.
pub struct Explanation {
    pub steps: Vec<StepInfo>,
    pub decisions: Vec<Decision>,
}

impl Model {
    /// A stage as text, for reading only.
    pub fn dump(&self, stage: Stage, target: Target, options: &BuildOptions) -> Result<String> {
        let lower = || compile::lower(self.graph(), "model", target, options);
        let by_level =
            |lowered: compile::Lowered, text: fn(&compile::LoweredLevel) -> String| match &lowered
                .levels[..]
            {
                [only] => text(only),
                levels => levels
                    .iter()
                    .map(|level| format!("// {}\n{}", level.name, text(level)))
                    .collect(),
            };
        Ok(match stage {
            Stage::Fused => compile::plan(self.graph(), false)?.to_string(),
            Stage::Plan => {
                let lowered = lower()?;
                format!("weights {} bytes\n", lowered.weights.size())
                    + &by_level(lowered, |level| level.scheduled.to_string())
            }
            Stage::Kernels => by_level(lower()?, |level| level.program.to_string()),
            Stage::Assembly => netkiln_codegen::disassemble(&lower()?.module()?),
        })
    }

    /// Plans for the level of `target` that this machine would run, or else for the least, and
    /// generates no code.
    pub fn explain(&self, target: Target, options: &BuildOptions) -> Result<Explanation> {
        let options = BuildOptions { explain: true, ..options.clone() };
        let level = compile::lower(self.graph(), "model", target, &options)?.into_nearest_level();
        Ok(Explanation { decisions: level.scheduled.decisions().to_vec(), steps: level.steps })
    }
}
