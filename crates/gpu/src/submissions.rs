//! Builds the [`Manifest`] a batch at a time, with the host's steps that give its commands, and
//! lays out the device's memory at the end.

use netkiln_graph::{Dim, Origin};
use netkiln_plan::{
    Action, Affine, Block, Buffer, BufferId, Buffers, Derived, Launch, Memory, Offload, Operand,
    Passed, Plan, Result, Role, Step, Task, View, WeightStore,
};
use netkiln_runtime::MAX_DERIVED;
use netkiln_runtime::gpu::{
    self, Batch, FIRST_BATCH, LOAD, Manifest, Need, Region, Slot, Transfer, Variant,
};
use rustc_hash::FxHashMap;

use crate::kernels::Dispatch;
use crate::options::Interface;
use crate::shader::translate;
use crate::waves;

/// No device asks more of a binding's offset.
const ALIGNMENT: usize = 256;

/// What WebGPU lets a buffer have by default.
const MAX_HEAP_BYTES: usize = 256 << 20;

/// Register allocation is slow on long functions.
const VALUES_IN_STEP: usize = 64;

/// The buffers that the device uses at one time.
#[derive(Clone, Debug)]
pub struct Touch(Vec<View>);

impl Task for Touch {
    fn operands(&self) -> Vec<Operand<'_>> {
        self.0.iter().map(|view| Operand { role: Role::Target, view }).collect()
    }

    fn views_mut(&mut self) -> Vec<&mut View> {
        self.0.iter_mut().collect()
    }

    fn fault(&self) -> Option<String> {
        None
    }
}

/// A copy of a buffer's first bytes.
#[derive(Clone)]
pub struct Copy {
    pub host: View,
    pub device: BufferId,
    pub bytes: Dim,
}

pub struct Submissions {
    interface: Interface,
    manifest: Manifest,
    /// By their texts.
    shaders: FxHashMap<Vec<(Need, String)>, usize>,
    regions: FxHashMap<BufferId, Region>,
    /// What the load has to be told, but for the places in the first heap.
    loaded: Vec<(Slot, Passed)>,
}

pub fn start_of(buffer: BufferId, dtype: netkiln_graph::DType) -> View {
    View { buffer, dtype, at: Affine::constant(Dim::ZERO, 0) }
}

fn steps(values: Vec<(Slot, Passed)>, command: usize, launches: Vec<Launch>) -> Vec<Step> {
    // The last step has the last values, which are the addresses.
    let mut parts = values.rchunks(VALUES_IN_STEP).map(<[_]>::to_vec);
    let last =
        Offload { values: parts.next().unwrap_or_default(), command: Some(command), launches };
    let earlier = parts.rev().map(|values| Offload { values, command: None, launches: Vec::new() });
    earlier
        .chain([last])
        .map(|offload| Step { action: Action::Offload(offload), origin: Origin::default() })
        .collect()
}

impl Submissions {
    pub fn new(interface: Interface) -> Submissions {
        let manifest = Manifest { values: vec![0], heaps: vec![0], ..Manifest::default() };
        let (shaders, regions, loaded) = Default::default();
        Submissions { interface, manifest, shaders, regions, loaded }
    }

    fn slot(&mut self, value: usize) -> Slot {
        self.manifest.values.push(value as i64);
        self.manifest.values.len() - 1
    }

    /// Has a number in the table from the start, and any other size among `passed`.
    fn set(&mut self, slot: Slot, size: &Dim, passed: &mut Vec<(Slot, Passed)>) {
        match size.as_const() {
            Some(known) => self.manifest.values[slot] = known,
            None => passed.push((slot, Passed::Size(size.clone()))),
        }
    }

    fn region(&mut self, buffer: BufferId, buffers: &Buffers) -> Region {
        if let Some(&known) = self.regions.get(&buffer) {
            return known;
        }
        let region = if let Buffer::Constant(constant) = &buffers[buffer] {
            let room = constant.bytes().max(1).next_multiple_of(ALIGNMENT);
            let used = |manifest: &Manifest| {
                manifest.values[manifest.heaps[manifest.heaps.len() - 1]] as usize
            };
            if self.manifest.heaps.len() == 1 || used(&self.manifest) + room > MAX_HEAP_BYTES {
                let bytes = self.slot(0);
                self.manifest.heaps.push(bytes);
            }
            let (heap, offset) = (self.manifest.heaps.len() - 1, used(&self.manifest));
            self.manifest.values[self.manifest.heaps[heap]] += room as i64;
            let region = Region { heap, offset: self.slot(offset), bytes: self.slot(room) };
            let (address, bytes) = (self.slot(0), self.slot(constant.bytes()));
            self.manifest.constants.push(Transfer { address, region, bytes });
            self.loaded.push((address, Passed::Source(start_of(buffer, constant.dtype()))));
            region
        } else {
            Region { heap: 0, offset: self.slot(0), bytes: self.slot(0) }
        };
        self.regions.insert(buffer, region);
        region
    }

    fn shader(&mut self, dispatch: &Dispatch) -> usize {
        let (shader, count) = (&dispatch.shader, self.shaders.len());
        *self.shaders.entry(shader.variants.clone()).or_insert_with(|| {
            let variant = |(need, text): &(Need, String)| {
                let code = translate(text, *need, self.interface)
                    .unwrap_or_else(|why| panic!("a shader is invalid: {why}"));
                Variant { need: *need, code }
            };
            let bindings =
                shader.bindings.iter().map(|binding| binding.is_declared_writable).collect();
            self.manifest.shaders.push(gpu::Shader {
                variants: shader.variants.iter().map(variant).collect(),
                bindings,
            });
            count
        })
    }

    /// Adds a batch, and gives the host's steps that submit it and the device's uses of memory.
    pub fn add(
        &mut self,
        [uploads, downloads]: [Vec<Copy>; 2],
        dispatches: Vec<(&Dispatch, Launch)>,
        buffers: &Buffers,
    ) -> (Vec<Step>, Vec<Step<Touch>>) {
        let bound = |dispatch: &Dispatch| {
            Vec::from_iter(dispatch.shader.bindings.iter().map(|binding| binding.buffer))
        };
        let copied = |copies: &[Copy]| Vec::from_iter(copies.iter().map(|copy| copy.device));
        let beginnings = waves::beginnings(dispatches.iter().map(|(dispatch, _)| *dispatch));
        // The tensors of a wave are in use together, and so share no memory.
        let mut used = vec![copied(&uploads)];
        for ((dispatch, _), &begins_wave) in dispatches.iter().zip(&beginnings) {
            used.extend(begins_wave.then(Vec::new));
            used.last_mut().expect("it began with one").extend(bound(dispatch));
        }
        let mut touches = Vec::new();
        for used in used.into_iter().chain([copied(&downloads)]) {
            let in_first_heap =
                used.into_iter().filter(|&buffer| self.region(buffer, buffers).heap == 0);
            let views =
                in_first_heap.map(|buffer| start_of(buffer, netkiln_graph::DType::U8)).collect();
            touches.push(Step { action: Action::Run(Touch(views)), origin: Origin::default() });
        }
        let addresses = Vec::from_iter(uploads.iter().chain(&downloads).map(|_| self.slot(0)));

        let (first, mut passed, mut slots) =
            (self.manifest.values.len(), Vec::new(), FxHashMap::default());
        let mut size = |this: &mut Self, size: &Dim| {
            *slots.entry(size.clone()).or_insert_with(|| {
                let slot = this.slot(0);
                this.set(slot, size, &mut passed);
                slot
            })
        };
        let mut batch = Batch::default();
        for ((dispatch, _), begins_wave) in dispatches.iter().zip(beginnings) {
            let (shader, regions) = (
                self.shader(dispatch),
                bound(dispatch).iter().map(|buffer| self.regions[buffer]).collect(),
            );
            let words = dispatch
                .shader
                .words
                .iter()
                .map(|word| 2 * size(self, &word.size) + usize::from(word.is_high));
            let words = words.collect();
            batch.dispatches.push(gpu::Dispatch {
                shader,
                regions,
                words,
                groups: size(self, &dispatch.shader.groups),
                begins_wave,
            });
        }
        let mut transfers = Vec::new();
        for (copy, &address) in uploads.iter().chain(&downloads).zip(&addresses) {
            transfers.push(Transfer {
                address,
                region: self.regions[&copy.device],
                bytes: size(self, &copy.bytes),
            });
        }
        (batch.downloads, batch.sizes) =
            (transfers.split_off(uploads.len()), first..self.manifest.values.len());
        batch.uploads = transfers;
        self.manifest.batches.push(batch);

        let sources = uploads.into_iter().map(|copy| Passed::Source(copy.host));
        let targets = downloads.into_iter().map(|copy| Passed::Target(copy.host));
        passed.extend(addresses.into_iter().zip(sources.chain(targets)));
        let launches = dispatches.into_iter().map(|(_, launch)| launch).collect();
        (steps(passed, FIRST_BATCH + self.manifest.batches.len() - 1, launches), touches)
    }

    /// Places the tensors of `plan`, which has the device's uses of memory. Gives the steps that
    /// load the device, and the sizes that those need a context to derive.
    pub fn finish(mut self, plan: &Plan<Touch>) -> Result<(Manifest, Vec<Step>, Vec<Derived>)> {
        let block = Block { name: "on device", alignment: ALIGNMENT };
        let memory = Memory::of(block, plan, &mut WeightStore::new(false), MAX_DERIVED / 2)?;
        let mut passed = Vec::new();
        self.set(self.manifest.heaps[0], &memory.bytes, &mut passed);
        let mut regions = Vec::from_iter(std::mem::take(&mut self.regions));
        regions.sort_by_key(|entry| entry.0);
        for (BufferId(id), region) in regions.into_iter().filter(|entry| entry.1.heap == 0) {
            self.set(region.offset, &memory.offsets[id], &mut passed);
            self.set(region.bytes, &memory.rooms[id], &mut passed);
        }
        passed.append(&mut self.loaded);
        Ok((self.manifest, steps(passed, LOAD, Vec::new()), memory.derived))
    }
}
