//! Makes and destroys what a context keeps on its device: pipelines, memory and descriptors.

use netkiln_kernel::{Binary, Element, Global, Val};

use super::api;
use super::host::{Entry, Frame, Host, structure, values};
use crate::gpu::manifest::MAX_WORDS;

impl Host<'_> {
    pub fn create_pipelines(&self, f: &Frame) {
        let (b, tables) = (f.b, &self.tables);
        let max_bindings =
            self.manifest.shaders.iter().map(|shader| shader.bindings.len()).max().unwrap_or(1);
        let bindings = b.stack(max_bindings * api::BINDING.bytes);
        b.each((0, max_bindings, 1), |index| {
            let fields = [
                ("binding", index),
                ("descriptor_type", b.index(api::STORAGE_DESCRIPTOR)),
                ("descriptor_count", b.index(1)),
                ("stage_flags", b.index(api::COMPUTE_SHADER)),
            ];
            f.fill(bindings + index * api::BINDING.bytes, &api::BINDING, &fields);
        });
        let range =
            structure!(f, api::PUSH_RANGE, stage_flags: api::COMPUTE_SHADER, size: 4 * MAX_WORDS);
        tables.shaders.each(b, (0, tables.shaders.rows), |shader, [first, end, count]| {
            let info = structure!(f, api::SET_LAYOUT, binding_count: count, p_bindings: bindings);
            f.create("CreateDescriptorSetLayout", info, Entry::SetLayouts, shader);
            let info = structure!(f, api::PIPELINE_LAYOUT,
                set_layout_count: 1,
                p_set_layouts: f.address(Entry::SetLayouts, shader),
                push_constant_range_count: 1,
                p_push_constant_ranges: range,
            );
            f.create("CreatePipelineLayout", info, Entry::PipelineLayouts, shader);
            let variant = b.fold((first, end, 1), &[end - 1], |index, found| {
                let need = tables.variants.row(index)[0];
                vec![(need & f.get(Entry::Met)).eq(need).select(index.min(found[0]), found[0])]
            });
            self.create_pipeline(f, shader, variant[0]);
        });
    }

    fn create_pipeline<'b>(&self, f: &Frame<'b>, shader: Val<'b>, variant: Val<'b>) {
        let (b, device, [_, offset, bytes]) =
            (f.b, f.get(Entry::Device), self.tables.variants.row(variant));
        let info = structure!(f, api::MODULE,
            code_size: bytes, p_code: b.address(self.tables.code) + offset);
        let (module, pipeline) = (f.cell(0), f.cell(0));
        f.attempt("CreateShaderModule", values![f; device, info, 0, module]);
        f.if_ok(|| {
            let module = b.load(Element::Index, module);
            let info = structure!(f, api::PIPELINE, layout: f.at(Entry::PipelineLayouts, shader));
            let stage = [
                ("stage", b.index(api::COMPUTE_SHADER)),
                ("module", module),
                ("p_name", f.text("main")),
            ];
            f.fill(info + api::PIPELINE.field("stage").0, &api::STAGE, &stage);
            f.attempt("CreateComputePipelines", values![f; device, 0, 1, info, 0, pipeline]);
            f.keep(pipeline, Entry::Pipelines, shader);
            f.call("DestroyShaderModule", values![f; device, module, 0]);
        });
    }

    pub fn create_commands(&self, f: &Frame) {
        let info = structure!(f, api::COMMAND_POOL,
            flags: api::RESETTABLE, queue_family_index: f.get(Entry::Family));
        f.create("CreateCommandPool", info, Entry::CommandPool, 0);
        let count = self.manifest.batches.len() + 1;
        let info = structure!(f, api::COMMANDS,
            command_pool: f.get(Entry::CommandPool), command_buffer_count: count);
        f.attempt(
            "AllocateCommandBuffers",
            &[f.get(Entry::Device), info, f.address(Entry::Commands, 0)],
        );
        f.create("CreateFence", structure!(f, api::FENCE), Entry::Fence, 0);
        if self.trace {
            let info = structure!(f, api::QUERY_POOL,
                query_type: api::TIMESTAMPS, query_count: self.timestamps());
            f.create("CreateQueryPool", info, Entry::Queries, 0);
        }
    }

    /// `(context, index, bytes, needed, preferred)` makes a buffer, whose memory has the flags that
    /// are needed, and the preferred ones too if any has.
    pub fn add_allocate(&self) -> Global {
        self.define("allocate", |f, [index, bytes, needed, preferred]| {
            let (b, device) = (f.b, f.get(Entry::Device));
            let usage = api::STORAGE | api::COPY_SOURCE | api::COPY_DESTINATION;
            f.create(
                "CreateBuffer",
                structure!(f, api::BUFFER, size: bytes, usage: usage),
                Entry::Buffers,
                index,
            );
            f.if_ok(|| {
                let (buffer, wants) =
                    (f.at(Entry::Buffers, index), structure!(f, api::REQUIREMENTS));
                let memories = b.stack(api::MEMORIES.bytes);
                f.call("GetBufferMemoryRequirements", &[device, buffer, wants]);
                f.call("GetPhysicalDeviceMemoryProperties", &[f.get(Entry::Physical), memories]);
                let (allowed, count) = (
                    f.read(wants, &api::REQUIREMENTS, "memory_type_bits"),
                    f.read(memories, &api::MEMORIES, "memory_type_count"),
                );
                let first_with = |flags| {
                    b.fold((0, count, 1), &[count], |kind, found| {
                        let at = memories
                            + kind * api::MEMORY_TYPE.bytes
                            + api::MEMORIES.field("memory_types").0;
                        let has =
                            (f.read(at, &api::MEMORY_TYPE, "property_flags") & flags).eq(flags);
                        let is_allowed = (allowed.binary(Binary::ShrU, kind) & 1).ne(0);
                        vec![(has & is_allowed).select(kind.min(found[0]), found[0])]
                    })[0]
                };
                let best = first_with(needed | preferred);
                let kind = best.lt(count).select(best, first_with(needed));
                f.require(kind.lt(count), "it has no suitable kind of memory");
                let size = f.read(wants, &api::REQUIREMENTS, "size");
                let info =
                    structure!(f, api::ALLOCATION, allocation_size: size, memory_type_index: kind);
                f.create("AllocateMemory", info, Entry::Memories, index);
                f.attempt(
                    "BindBufferMemory",
                    values![f; device, buffer, f.at(Entry::Memories, index), 0],
                );
            });
            None
        })
    }

    /// Gives each dispatch a set of descriptors for its regions.
    pub fn bind_regions(&self, f: &Frame) {
        let (b, tables, device) = (f.b, &self.tables, f.get(Entry::Device));
        let size = structure!(f, api::POOL_SIZE,
            ty: api::STORAGE_DESCRIPTOR, descriptor_count: tables.regions.rows.max(1));
        let sets = tables.dispatches.rows;
        let info = structure!(f, api::SET_POOL,
            max_sets: sets.max(1), pool_size_count: 1, p_pool_sizes: size);
        f.create("CreateDescriptorPool", info, Entry::SetPool, 0);
        tables.dispatches.each(b, (0, sets), |dispatch, [shader, _, first, end, ..]| {
            let info = structure!(f, api::SET,
                descriptor_pool: f.get(Entry::SetPool),
                descriptor_set_count: 1,
                p_set_layouts: f.address(Entry::SetLayouts, shader),
            );
            f.attempt("AllocateDescriptorSets", &[device, info, f.address(Entry::Sets, dispatch)]);
            tables.regions.each(b, (first, end), |region, [heap, offset, bytes]| {
                let buffer = f.at(Entry::Buffers, heap);
                let (offset, bytes) = (f.value(offset), f.value(bytes));
                let is_in_reach = bytes.le(f.get(Entry::MaxRange));
                f.require(is_in_reach, "a tensor is larger than its shaders can reach");
                let write = structure!(f, api::SET_WRITE,
                    dst_set: f.at(Entry::Sets, dispatch),
                    dst_binding: region - first,
                    descriptor_count: 1,
                    descriptor_type: api::STORAGE_DESCRIPTOR,
                    p_buffer_info: structure!(f, api::BOUND_RANGE,
                        buffer: buffer, offset: offset, range: bytes),
                );
                f.if_ok(|| f.call("UpdateDescriptorSets", values![f; device, 1, write, 0, 0]));
            });
        });
    }

    /// Vulkan ignores null handles, so this is right wherever the making stopped.
    pub fn destroy(&self, f: &Frame) {
        let (b, device, instance) = (f.b, f.get(Entry::Device), f.get(Entry::Instance));
        let (shaders, buffers) = (self.manifest.shaders.len(), self.manifest.heaps.len() + 1);
        b.when(device.ne(0), || {
            f.call("DeviceWaitIdle", &[device]);
            for (function, entry, count) in [
                ("DestroyCommandPool", Entry::CommandPool, 1),
                ("DestroyQueryPool", Entry::Queries, 1),
                ("DestroyFence", Entry::Fence, 1),
                ("DestroyDescriptorPool", Entry::SetPool, 1),
                ("DestroyBuffer", Entry::Buffers, buffers),
                ("FreeMemory", Entry::Memories, buffers),
                ("DestroyPipeline", Entry::Pipelines, shaders),
                ("DestroyPipelineLayout", Entry::PipelineLayouts, shaders),
                ("DestroyDescriptorSetLayout", Entry::SetLayouts, shaders),
            ] {
                b.each((0, count, 1), |index| {
                    f.call(function, values![f; device, f.at(entry, index), 0])
                });
            }
            f.call("DestroyDevice", values![f; device, 0]);
        });
        b.when(instance.ne(0) & f.function("DestroyInstance").ne(0), || {
            f.call("DestroyInstance", values![f; instance, 0])
        });
    }
}
