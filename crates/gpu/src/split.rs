//! Takes a plan through each stage, to the host's part of it and the device's.

use netkiln_graph::{DType, Model, Origin, Tensor, Type};
use netkiln_plan::{Buffer, BufferId, Constant, Plan, Result, Source, Step};
use netkiln_runtime::gpu::Manifest;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::coherence::{Gatherer, Setting, Side, written_on_device};
use crate::job::{Job, jobs};
use crate::kernels::Scheduler;
use crate::options::Options;
use crate::placement::place;
use crate::submissions::{Submissions, start_of};

/// The plan of `model` with the work of a GPU as offloads, and what those ask of it.
pub fn split(mut plan: Plan, model: &Model, options: &Options) -> Result<(Plan, Manifest)> {
    let fault = plan.buffers.allocate(DType::U32, &[], &Origin::default())?.buffer;
    let no_fault = Constant {
        source: Source::Tensor(Tensor::from_slice(&[1], &[u32::MAX])),
        pieces: None,
        elements: 1,
    };
    let no_fault = start_of(plan.buffers.constant(no_fault), DType::U32);
    let uses = plan.use_counts();
    let (buffers, origin) = (&mut plan.buffers, Origin::default());
    let mut scheduler = Scheduler { options, buffers, fault, origin, halved: FxHashMap::default() };
    let mut call = jobs(std::mem::take(&mut plan.steps), &mut scheduler, &uses);
    plan.decisions.extend(place(&mut call, &plan.buffers, options));

    // On the device, ports are buffers like any other, and so is a variable that lives on the host.
    let mut resident = written_on_device(&call);
    resident.retain(|&buffer| matches!(plan.buffers[buffer], Buffer::Variable(_)));
    let (mut device, mut types, mut locations, mut held) =
        (Plan::new(plan.dims.clone()), FxHashMap::default(), Vec::new(), Vec::new());
    for (id, buffer) in (0..).map(BufferId).zip(plan.buffers.all()) {
        // The ports of the steps between calls are the saved form of the variables.
        let is_of_call = uses.get(id.0).is_some_and(|&count| count > 0);
        let ty: Option<&Type> = match buffer {
            Buffer::Input(index) if is_of_call => Some(model.type_of(model.graph.params[*index])),
            Buffer::Output(index) if is_of_call => Some(model.type_of(model.graph.results[*index])),
            Buffer::Workspace(ty) | Buffer::Variable(ty) => Some(ty),
            _ => None,
        };
        let location = if resident.contains(&id) { Side::Device } else { Side::Host };
        held.extend(
            matches!(buffer, Buffer::Input(_) | Buffer::Variable(_)).then_some((id, location)),
        );
        locations.extend(
            matches!(buffer, Buffer::Output(_) | Buffer::Variable(_)).then_some((id, location)),
        );
        types.extend(ty.map(|ty| (id, ty.clone())));
        device.buffers.add(
            ty.filter(|_| location == Side::Host)
                .cloned()
                .map_or(buffer.clone(), Buffer::Workspace),
        );
    }

    let given: FxHashSet<_> =
        plan.dims.iter().chain(plan.rooms.iter().map(|room| &room.0)).cloned().collect();
    let bound: FxHashSet<_> = given.iter().chain(&plan.state.dims).cloned().collect();
    let setting = Setting { buffers: &plan.buffers, types: &types, given: &given, fault, no_fault };
    let mut submissions = Submissions::new(options.interface);
    let mut all = vec![
        Gatherer::new(&setting, &mut submissions, held.iter().copied(), bound.clone())
            .call(&call, &locations),
    ];
    let state = &mut plan.state;
    for (steps, reads_variables) in
        [(&mut state.reset, false), (&mut state.save, true), (&mut state.restore, false)]
    {
        let on_host =
            |step| Job { host: vec![step], inner: Vec::new(), device: None, is_on_gpu: false };
        let (jobs, held) = (
            Vec::from_iter(steps.drain(..).map(on_host)),
            held.iter().copied().filter(|_| reads_variables),
        );
        all.push(
            Gatherer::new(&setting, &mut submissions, held, bound.clone())
                .between_calls(&jobs, &resident),
        );
    }

    let lists = [&mut plan.steps, &mut state.reset, &mut state.save, &mut state.restore];
    for (mut steps, list) in all.into_iter().zip(lists) {
        // The host holds a resident variable only while one list of steps needs it.
        let mut twins = FxHashMap::default();
        for view in steps
            .host
            .iter_mut()
            .flat_map(Step::views_mut)
            .filter(|view| resident.contains(&view.buffer))
        {
            let twin =
                |buffer: &BufferId| plan.buffers.add(Buffer::Workspace(types[buffer].clone()));
            view.buffer = *twins.entry(view.buffer).or_insert_with_key(twin);
        }
        *list = steps.host;
        device.steps.extend(steps.device);
    }
    device.rooms = std::mem::take(&mut plan.rooms);
    let (manifest, load, derived) = submissions.finish(&device)?;
    plan.state.reset.splice(..0, load);
    plan.rooms = derived;
    Ok((plan, manifest))
}
