//! The part of Vulkan's interface that is used, as 64-bit systems lay it out. Names are those of
//! the `ash` crate, which the test compares each number with.

pub struct Structure {
    /// Its `sType`, if it has one.
    pub kind: Option<i64>,
    pub bytes: usize,
    /// Each by its name, with its offset and its size.
    fields: &'static [(&'static str, usize, usize)],
}

impl Structure {
    /// The offset and the size of a field.
    pub fn field(&self, name: &str) -> (usize, usize) {
        let found = self.fields.iter().find(|field| field.0 == name);
        found.map(|&(_, offset, bytes)| (offset, bytes)).expect("the table has each field in use")
    }
}

macro_rules! structures {
    ($($constant:ident: $ash:ident $(= $kind:literal)?, $bytes:literal
        { $($field:ident $offset:literal $size:literal),* })*) => {
        $(pub const $constant: Structure = Structure {
            kind: structures!(@kind $($kind)?),
            bytes: $bytes,
            fields: &[$((stringify!($field), $offset, $size)),*],
        };)*

        #[test]
        fn structures_are_laid_out_as_in_vulkan() {
            $(
                let _sample = ash::vk::$ash::default();
                assert_eq!(size_of_val(&_sample), $bytes, stringify!($ash));
                $(assert_eq!(_sample.s_type.as_raw(), $kind, stringify!($ash));)?
                $(
                    let offset = std::mem::offset_of!(ash::vk::$ash, $field);
                    let found = (offset, size_of_val(&_sample.$field));
                    assert_eq!(found, ($offset, $size), stringify!($ash.$field));
                )*
            )*
        }
    };
    (@kind) => { None };
    (@kind $kind:literal) => { Some($kind) };
}

structures! {
    APPLICATION: ApplicationInfo = 0, 48 { api_version 44 4 }
    INSTANCE: InstanceCreateInfo = 1, 64 { p_application_info 24 8 }
    PROPERTIES: PhysicalDeviceProperties, 824
        { api_version 0 4, device_type 16 4, device_name 20 256, limits 296 504 }
    LIMITS: PhysicalDeviceLimits, 504 {
        max_storage_buffer_range 28 4, max_per_stage_descriptor_storage_buffers 76 4,
        max_compute_shared_memory_size 216 4, max_compute_work_group_invocations 232 4,
        max_compute_work_group_size 236 12, timestamp_period 424 4
    }
    PROPERTIES_2: PhysicalDeviceProperties2 = 1000059001, 840 { p_next 8 8, properties 16 824 }
    SUBGROUPS: PhysicalDeviceSubgroupProperties = 1000094000, 32
        { subgroup_size 16 4, supported_stages 20 4, supported_operations 24 4 }
    QUEUE_FAMILY: QueueFamilyProperties, 24 { queue_flags 0 4, timestamp_valid_bits 8 4 }
    QUEUE: DeviceQueueCreateInfo = 2, 40
        { queue_family_index 20 4, queue_count 24 4, p_queue_priorities 32 8 }
    DEVICE: DeviceCreateInfo = 3, 72 {
        p_next 8 8, queue_create_info_count 20 4, p_queue_create_infos 24 8,
        enabled_extension_count 48 4, pp_enabled_extension_names 56 8, p_enabled_features 64 8
    }
    FEATURES: PhysicalDeviceFeatures, 220 { robust_buffer_access 0 4 }
    FEATURES_2: PhysicalDeviceFeatures2 = 1000059000, 240 { p_next 8 8 }
    HALF_STORAGE: PhysicalDevice16BitStorageFeatures = 1000083000, 32 {
        p_next 8 8, storage_buffer16_bit_access 16 4, uniform_and_storage_buffer16_bit_access 20 4
    }
    HALF_ARITHMETIC: PhysicalDeviceShaderFloat16Int8Features = 1000082000, 24
        { p_next 8 8, shader_float16 16 4 }
    MEMORY_MODEL: PhysicalDeviceVulkanMemoryModelFeatures = 1000211000, 32
        { p_next 8 8, vulkan_memory_model 16 4, vulkan_memory_model_device_scope 20 4 }
    MATRIX_FEATURES: PhysicalDeviceCooperativeMatrixFeaturesKHR = 1000506000, 24
        { p_next 8 8, cooperative_matrix 16 4 }
    MATRIX: CooperativeMatrixPropertiesKHR = 1000506001, 56 {
        m_size 16 4, n_size 20 4, k_size 24 4, a_type 28 4, b_type 32 4, c_type 36 4,
        result_type 40 4, saturating_accumulation 44 4, scope 48 4
    }
    EXTENSION: ExtensionProperties, 260 {}
    MEMORIES: PhysicalDeviceMemoryProperties, 520 { memory_type_count 0 4, memory_types 4 256 }
    MEMORY_TYPE: MemoryType, 8 { property_flags 0 4 }
    BUFFER: BufferCreateInfo = 12, 56 { size 24 8, usage 32 4 }
    REQUIREMENTS: MemoryRequirements, 24 { size 0 8, memory_type_bits 16 4 }
    ALLOCATION: MemoryAllocateInfo = 5, 32 { allocation_size 16 8, memory_type_index 24 4 }
    MODULE: ShaderModuleCreateInfo = 16, 40 { code_size 24 8, p_code 32 8 }
    BINDING: DescriptorSetLayoutBinding, 24
        { binding 0 4, descriptor_type 4 4, descriptor_count 8 4, stage_flags 12 4 }
    SET_LAYOUT: DescriptorSetLayoutCreateInfo = 32, 32 { binding_count 20 4, p_bindings 24 8 }
    PUSH_RANGE: PushConstantRange, 12 { stage_flags 0 4, size 8 4 }
    PIPELINE_LAYOUT: PipelineLayoutCreateInfo = 30, 48 {
        set_layout_count 20 4, p_set_layouts 24 8, push_constant_range_count 32 4,
        p_push_constant_ranges 40 8
    }
    STAGE: PipelineShaderStageCreateInfo = 18, 48 { stage 20 4, module 24 8, p_name 32 8 }
    PIPELINE: ComputePipelineCreateInfo = 29, 96 { stage 24 48, layout 72 8 }
    POOL_SIZE: DescriptorPoolSize, 8 { ty 0 4, descriptor_count 4 4 }
    SET_POOL: DescriptorPoolCreateInfo = 33, 40
        { max_sets 20 4, pool_size_count 24 4, p_pool_sizes 32 8 }
    SET: DescriptorSetAllocateInfo = 34, 40
        { descriptor_pool 16 8, descriptor_set_count 24 4, p_set_layouts 32 8 }
    BOUND_RANGE: DescriptorBufferInfo, 24 { buffer 0 8, offset 8 8, range 16 8 }
    SET_WRITE: WriteDescriptorSet = 35, 64 {
        dst_set 16 8, dst_binding 24 4, descriptor_count 32 4, descriptor_type 36 4,
        p_buffer_info 48 8
    }
    COMMAND_POOL: CommandPoolCreateInfo = 39, 24 { flags 16 4, queue_family_index 20 4 }
    COMMANDS: CommandBufferAllocateInfo = 40, 32 { command_pool 16 8, command_buffer_count 28 4 }
    BEGINNING: CommandBufferBeginInfo = 42, 32 {}
    BARRIER: MemoryBarrier = 46, 24 { src_access_mask 16 4, dst_access_mask 20 4 }
    COPY: BufferCopy, 24 { src_offset 0 8, dst_offset 8 8, size 16 8 }
    SUBMISSION: SubmitInfo = 4, 72 { command_buffer_count 40 4, p_command_buffers 48 8 }
    FENCE: FenceCreateInfo = 8, 24 {}
    QUERY_POOL: QueryPoolCreateInfo = 11, 32 { query_type 20 4, query_count 24 4 }
}

macro_rules! numbers {
    ($($constant:ident = $value:literal: $ash:ident::$name:ident,)*) => {
        $(pub const $constant: i64 = $value;)*

        #[test]
        fn numbers_are_vulkans() {
            $(assert_eq!(i64::from(ash::vk::$ash::$name.as_raw()), $value, stringify!($name));)*
        }
    };
}

numbers! {
    OUT_OF_HOST_MEMORY = -1: Result::ERROR_OUT_OF_HOST_MEMORY,
    OUT_OF_DEVICE_MEMORY = -2: Result::ERROR_OUT_OF_DEVICE_MEMORY,
    DEVICE_LOST = -4: Result::ERROR_DEVICE_LOST,
    INTEGRATED = 1: PhysicalDeviceType::INTEGRATED_GPU,
    DISCRETE = 2: PhysicalDeviceType::DISCRETE_GPU,
    SOFTWARE = 4: PhysicalDeviceType::CPU,
    COMPUTE_QUEUE = 2: QueueFlags::COMPUTE,
    COMPUTE_SHADER = 0x20: ShaderStageFlags::COMPUTE,
    SUBGROUP_BASIC = 1: SubgroupFeatureFlags::BASIC,
    SUBGROUP_ARITHMETIC = 4: SubgroupFeatureFlags::ARITHMETIC,
    HALF = 0: ComponentTypeKHR::FLOAT16,
    SINGLE = 1: ComponentTypeKHR::FLOAT32,
    SUBGROUP_SCOPE = 3: ScopeKHR::SUBGROUP,
    DEVICE_LOCAL = 1: MemoryPropertyFlags::DEVICE_LOCAL,
    HOST_VISIBLE = 2: MemoryPropertyFlags::HOST_VISIBLE,
    HOST_COHERENT = 4: MemoryPropertyFlags::HOST_COHERENT,
    HOST_CACHED = 8: MemoryPropertyFlags::HOST_CACHED,
    COPY_SOURCE = 1: BufferUsageFlags::TRANSFER_SRC,
    COPY_DESTINATION = 2: BufferUsageFlags::TRANSFER_DST,
    STORAGE = 0x20: BufferUsageFlags::STORAGE_BUFFER,
    STORAGE_DESCRIPTOR = 7: DescriptorType::STORAGE_BUFFER,
    COMPUTE_POINT = 1: PipelineBindPoint::COMPUTE,
    RESETTABLE = 2: CommandPoolCreateFlags::RESET_COMMAND_BUFFER,
    COMPUTE_STAGE = 0x800: PipelineStageFlags::COMPUTE_SHADER,
    TRANSFER_STAGE = 0x1000: PipelineStageFlags::TRANSFER,
    LAST_STAGE = 0x2000: PipelineStageFlags::BOTTOM_OF_PIPE,
    HOST_STAGE = 0x4000: PipelineStageFlags::HOST,
    SHADER_READ = 0x20: AccessFlags::SHADER_READ,
    SHADER_WRITE = 0x40: AccessFlags::SHADER_WRITE,
    TRANSFER_READ = 0x800: AccessFlags::TRANSFER_READ,
    TRANSFER_WRITE = 0x1000: AccessFlags::TRANSFER_WRITE,
    HOST_READ = 0x2000: AccessFlags::HOST_READ,
    TIMESTAMPS = 2: QueryType::TIMESTAMP,
    WIDE_RESULTS = 1: QueryResultFlags::TYPE_64,
    AWAITED_RESULTS = 2: QueryResultFlags::WAIT,
}

/// Vulkan 1 with this minor version.
pub const fn version(minor: i64) -> i64 {
    1 << 22 | minor << 12
}

pub const MATRIX_EXTENSION: &str = "VK_KHR_cooperative_matrix";

/// The functions that an instance gives, without their `vk`. All but the last are in Vulkan 1.1.
pub const FUNCTIONS: &[&str] = &[
    "DestroyInstance",
    "EnumeratePhysicalDevices",
    "EnumerateDeviceExtensionProperties",
    "GetPhysicalDeviceProperties",
    "GetPhysicalDeviceProperties2",
    "GetPhysicalDeviceFeatures2",
    "GetPhysicalDeviceQueueFamilyProperties",
    "GetPhysicalDeviceMemoryProperties",
    "CreateDevice",
    "DestroyDevice",
    "DeviceWaitIdle",
    "GetDeviceQueue",
    "CreateShaderModule",
    "DestroyShaderModule",
    "CreateDescriptorSetLayout",
    "DestroyDescriptorSetLayout",
    "CreatePipelineLayout",
    "DestroyPipelineLayout",
    "CreateComputePipelines",
    "DestroyPipeline",
    "CreateBuffer",
    "DestroyBuffer",
    "GetBufferMemoryRequirements",
    "AllocateMemory",
    "FreeMemory",
    "BindBufferMemory",
    "MapMemory",
    "CreateDescriptorPool",
    "DestroyDescriptorPool",
    "AllocateDescriptorSets",
    "UpdateDescriptorSets",
    "CreateCommandPool",
    "DestroyCommandPool",
    "AllocateCommandBuffers",
    "BeginCommandBuffer",
    "EndCommandBuffer",
    "CmdCopyBuffer",
    "CmdPipelineBarrier",
    "CmdBindPipeline",
    "CmdBindDescriptorSets",
    "CmdPushConstants",
    "CmdDispatch",
    "CreateQueryPool",
    "DestroyQueryPool",
    "CmdResetQueryPool",
    "CmdWriteTimestamp",
    "GetQueryPoolResults",
    "CreateFence",
    "DestroyFence",
    "ResetFences",
    "WaitForFences",
    "QueueSubmit",
    "GetPhysicalDeviceCooperativeMatrixPropertiesKHR",
];
