//! Opens the system's loader, chooses a device, and finds what it can do.

use netkiln_kernel::{Element, Op, System, Type, Val};

use super::api::{self, FUNCTIONS};
use super::host::{Entry, Frame, Host, MAX_EXTENSIONS, structure, values};
use super::tables::Table;
use crate::gpu::manifest::{MAX_INVOCATIONS, Need};
use crate::gpu::state::import;
use crate::text::c_strings;

const MAX_DEVICES: usize = 32;
const MAX_FAMILIES: usize = 16;
const MAX_MATRIX_SHAPES: usize = 64;

/// What the shaders with cooperative matrices count on.
const MATRIX_SHARED_BYTES: usize = 32 << 10;
const MATRIX_SUBGROUPS: usize = 4;

const RTLD_NOW: i64 = 2;
/// Keeps the working folder out of the search.
const LOAD_LIBRARY_SEARCH_DEFAULT_DIRS: i64 = 0x1000;

/// What comes before the name of a device that is no GPU.
const SOFTWARE_PREFIX: &str = "software: ";

impl Host<'_> {
    /// `vkGetInstanceProcAddr`, or null. The loader is never closed, since drivers may leave
    /// threads and exit handlers behind.
    fn loader<'b>(&self, f: &Frame<'b>) -> Val<'b> {
        let b = f.b;
        let call = |name: &str, lists: &[&[Val<'b>]]| {
            let function = import(&mut self.program.borrow_mut(), name, lists[0].len());
            lists.iter().fold(b.index(0), |found, arguments| {
                let next = || Vec::from_iter(b.call(function, arguments, Some(Type::Index)));
                b.branch(found.eq(0), next, || vec![found])[0]
            })
        };
        let (library, finder) = match self.machine.system {
            System::Windows => {
                let arguments =
                    values![f; f.text("vulkan-1.dll"), 0, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS];
                (call("LoadLibraryExA", &[arguments]), "GetProcAddress")
            }
            // Android's has no version in its name.
            _ => {
                let named = |name| [f.text(name), b.index(RTLD_NOW)];
                (call("dlopen", &[&named("libvulkan.so.1"), &named("libvulkan.so")]), "dlsym")
            }
        };
        let find = || vec![call(finder, &[&[library, f.text("vkGetInstanceProcAddr")]])];
        b.branch(library.ne(0), find, || vec![library])[0]
    }

    pub fn open_instance(&self, f: &Frame) {
        let (b, loader) = (f.b, self.loader(f));
        let find =
            |instance, name| b.query(Op::CallIndirect, Type::Index, &[loader, instance, name]);
        f.require(loader.ne(0), "this system has no Vulkan loader");
        f.if_ok(|| {
            let create = find(b.index(0), f.text("vkCreateInstance"));
            let application = structure!(f, api::APPLICATION, api_version: api::version(3));
            let info = structure!(f, api::INSTANCE, p_application_info: application);
            let (handle, missing) = (f.cell(0), "this system has no driver for Vulkan 1.1");
            f.require(create.ne(0), missing);
            f.attempt_at(create, values![f; info, 0, handle], missing);
            f.keep(handle, Entry::Instance, 0);
        });
        let names = Vec::from_iter(FUNCTIONS.iter().map(|name| format!("vk{name}")));
        let (names, offsets) = c_strings(names.iter().map(String::as_str));
        let names = self.program.borrow_mut().add_data("gpu_functions", names);
        let offsets = Vec::from_iter(offsets.into_iter().map(|offset| [offset]));
        let offsets = Table::new(&mut self.program.borrow_mut(), "function_names", &offsets);
        f.if_ok(|| {
            offsets.each(b, (0, FUNCTIONS.len()), |index, [offset]| {
                let function = find(f.get(Entry::Instance), b.address(names) + offset);
                f.set(Entry::Functions, index, function);
                let is_optional = index.eq(FUNCTIONS.len() - 1);
                f.require(function.ne(0) | is_optional, "its loader is older than Vulkan 1.1");
            })
        });
    }

    /// The first family of queues that computes, or -1, and the bits of its timestamps.
    fn family<'b>(&self, f: &Frame<'b>, physical: Val<'b>) -> [Val<'b>; 2] {
        let b = f.b;
        let (count, list) = (f.cell(MAX_FAMILIES), b.stack(MAX_FAMILIES * api::QUEUE_FAMILY.bytes));
        f.call("GetPhysicalDeviceQueueFamilyProperties", &[physical, count, list]);
        let found = b.fold((0, f.word(count), 1), values![f; -1, 0], |index, found| {
            let read =
                |name| f.read(list + index * api::QUEUE_FAMILY.bytes, &api::QUEUE_FAMILY, name);
            let is_first = (read("queue_flags") & api::COMPUTE_QUEUE).ne(0) & found[0].lt(0);
            let bits = read("timestamp_valid_bits");
            vec![is_first.select(index, found[0]), is_first.select(bits, found[1])]
        });
        [found[0], found[1]]
    }

    /// How much a device is to be preferred. It is zero for one that cannot run the shaders.
    fn merit<'b>(&self, f: &Frame<'b>, physical: Val<'b>, is_chosen: Val<'b>) -> Val<'b> {
        let (b, properties) = (f.b, f.b.stack(api::PROPERTIES.bytes));
        f.call("GetPhysicalDeviceProperties", &[physical, properties]);
        let limit = |name| limit(f, properties, name);
        let bindings = self.manifest.shaders.iter().map(|shader| shader.bindings.len()).max();
        let is_able = f.read(properties, &api::PROPERTIES, "api_version").ge(api::version(1))
            & self.family(f, physical)[0].ge(0)
            & limit("max_compute_work_group_invocations").ge(MAX_INVOCATIONS)
            & limit("max_compute_work_group_size").ge(MAX_INVOCATIONS)
            & limit("max_per_stage_descriptor_storage_buffers").ge(bindings.unwrap_or(0));
        let kind = f.read(properties, &api::PROPERTIES, "device_type");
        let software = is_chosen.select(b.index(1), i64::from(self.manifest.takes_software));
        let merits =
            [(api::DISCRETE, b.index(4)), (api::INTEGRATED, b.index(3)), (api::SOFTWARE, software)];
        let merit = merits
            .into_iter()
            .fold(b.index(2), |other, (own, merit)| kind.eq(own).select(merit, other));
        is_able.select(merit, 0)
    }

    pub fn choose<'b>(&self, f: &Frame<'b>, choice: Val<'b>) {
        let (b, count, list) = (f.b, f.cell(MAX_DEVICES), f.b.stack(8 * MAX_DEVICES));
        let (enumerate, none) = (f.function("EnumeratePhysicalDevices"), "Vulkan lists no device");
        f.attempt_at(enumerate, &[f.get(Entry::Instance), count, list], none);
        f.require(f.word(count).ne(0), none);
        f.require(choice.le(f.word(count)), "there is no device of that number");
        f.if_ok(|| {
            let best = b.fold((0, f.word(count), 1), values![f; 0, 0], |index, best| {
                let (physical, is_chosen) =
                    (b.load(Element::Index, list + index * 8), choice.eq(index + 1));
                let merit =
                    (is_chosen | choice.eq(0)).select(self.merit(f, physical, is_chosen), 0);
                vec![merit.max(best[0]), merit.gt(best[0]).select(physical, best[1])]
            });
            f.require(
                best[0].ne(0),
                "no device has Vulkan 1.1 and the limits that the shaders need",
            );
            f.set(Entry::Physical, 0, best[1]);
        });
    }

    pub fn open_device(&self, f: &Frame) {
        let (b, physical) = (f.b, f.get(Entry::Physical));
        let subgroups = structure!(f, api::SUBGROUPS);
        let all = structure!(f, api::PROPERTIES_2, p_next: subgroups);
        f.call("GetPhysicalDeviceProperties2", &[physical, all]);
        let properties = all + api::PROPERTIES_2.field("properties").0;
        keep_name(f, properties);
        let [family, timestamp_bits] = self.family(f, physical);
        f.set(Entry::Family, 0, family);
        f.set(Entry::Clock, 0, limit(f, properties, "timestamp_period"));
        f.set(Entry::Clock, 1, timestamp_bits);
        if self.trace {
            f.require(timestamp_bits.ne(0), "it has no timestamps");
        }
        // A shader's positions are signed 32-bit numbers, even those of bytes.
        f.set(Entry::MaxRange, 0, limit(f, properties, "max_storage_buffer_range").min(i32::MAX));

        let has = |name, bits: i64| (f.read(subgroups, &api::SUBGROUPS, name) & bits).eq(bits);
        let has_subgroups = has("supported_stages", api::COMPUTE_SHADER)
            & has("supported_operations", api::SUBGROUP_BASIC | api::SUBGROUP_ARITHMETIC);
        f.set(Entry::Met, 0, has_subgroups.select(b.index(Need::Subgroups as i64), 0));
        let features = f.cell(0);
        if self.wants_matrices() {
            let size = f.read(subgroups, &api::SUBGROUPS, "subgroup_size");
            let may_have = has_subgroups
                & size.le(MAX_INVOCATIONS / MATRIX_SUBGROUPS)
                & f.read(properties, &api::PROPERTIES, "api_version").ge(api::version(3))
                & limit(f, properties, "max_compute_shared_memory_size").ge(MATRIX_SHARED_BYTES)
                & f.function("GetPhysicalDeviceCooperativeMatrixPropertiesKHR").ne(0)
                & has_matrix_extension(f, physical);
            let (chain, query) = matrix_features(f);
            b.when(may_have, || {
                b.when(query(physical), || {
                    b.store(Element::Index, features, chain);
                    f.set(Entry::Met, 0, f.get(Entry::Met) | matrix_shapes(f, physical));
                })
            });
        }
        let features = b.load(Element::Index, features);
        let priority = f.cell(i64::from(1f32.to_bits()));
        let queue = structure!(f, api::QUEUE,
            queue_family_index: family, queue_count: 1, p_queue_priorities: priority);
        let info = structure!(f, api::DEVICE,
            p_next: features,
            queue_create_info_count: 1,
            p_queue_create_infos: queue,
            enabled_extension_count: features.ne(0).select(b.index(1), 0),
            pp_enabled_extension_names: f.cell(f.text(api::MATRIX_EXTENSION)),
            p_enabled_features: structure!(f, api::FEATURES, robust_buffer_access: 1),
        );
        let handle = f.cell(0);
        f.attempt("CreateDevice", values![f; physical, info, 0, handle]);
        f.keep(handle, Entry::Device, 0);
        f.if_ok(|| {
            f.call(
                "GetDeviceQueue",
                values![f; f.get(Entry::Device), family, 0, f.address(Entry::Queue, 0)],
            )
        });
    }
}

fn limit<'b>(f: &Frame<'b>, properties: Val<'b>, name: &str) -> Val<'b> {
    f.read(properties + api::PROPERTIES.field("limits").0, &api::LIMITS, name)
}

fn keep_name<'b>(f: &Frame<'b>, properties: Val<'b>) {
    let (b, name) = (f.b, f.address(Entry::Name, 0));
    let copy = |to: Val<'b>, from: Val<'b>, bytes: usize| {
        b.each((0, bytes, 1), |at| b.store(Element::U8, to + at, b.load(Element::U8, from + at)))
    };
    copy(name, f.text(SOFTWARE_PREFIX), SOFTWARE_PREFIX.len());
    let is_software = f.read(properties, &api::PROPERTIES, "device_type").eq(api::SOFTWARE);
    let (offset, bytes) = api::PROPERTIES.field("device_name");
    copy(name + is_software.select(b.index(SOFTWARE_PREFIX.len()), 0), properties + offset, bytes);
}

fn has_matrix_extension<'b>(f: &Frame<'b>, physical: Val<'b>) -> Val<'b> {
    let (b, count, list) = (f.b, f.cell(MAX_EXTENSIONS), f.address(Entry::Extensions, 0));
    f.attempt("EnumerateDeviceExtensionProperties", values![f; physical, 0, count, list]);
    let wanted = f.text(api::MATRIX_EXTENSION);
    b.fold((0, f.word(count), 1), &[b.int(Type::Bool, 0)], |index, found| {
        let name = list + index * api::EXTENSION.bytes;
        let is_same =
            b.fold((0, api::MATRIX_EXTENSION.len() + 1, 1), &[b.int(Type::Bool, 1)], |at, same| {
                vec![same[0] & b.load(Element::U8, name + at).eq(b.load(Element::U8, wanted + at))]
            });
        vec![found[0] | is_same[0]]
    })[0]
}

/// A chain of the features that cooperative matrices of halves need, and what fills it in and
/// says whether a device has them all.
fn matrix_features<'f, 'b>(f: &'f Frame<'b>) -> (Val<'b>, impl Fn(Val<'b>) -> Val<'b> + 'f) {
    let needed: [(&api::Structure, &[&str]); 4] = [
        (&api::MATRIX_FEATURES, &["cooperative_matrix"]),
        (&api::MEMORY_MODEL, &["vulkan_memory_model", "vulkan_memory_model_device_scope"]),
        (&api::HALF_ARITHMETIC, &["shader_float16"]),
        (
            &api::HALF_STORAGE,
            &["storage_buffer16_bit_access", "uniform_and_storage_buffer16_bit_access"],
        ),
    ];
    let mut chain = f.b.index(0);
    let links = needed.map(|(structure, _)| {
        chain = structure!(f, *structure, p_next: chain);
        chain
    });
    let query = move |physical| {
        f.call(
            "GetPhysicalDeviceFeatures2",
            &[physical, structure!(f, api::FEATURES_2, p_next: chain)],
        );
        let mut has_all = f.b.int(Type::Bool, 1);
        for ((structure, names), link) in needed.into_iter().zip(links) {
            has_all =
                names.iter().fold(has_all, |all, name| all & f.read(link, structure, name).ne(0));
        }
        has_all
    };
    (chain, query)
}

/// The bits of the needs that the device's shapes of matrices meet.
fn matrix_shapes<'b>(f: &Frame<'b>, physical: Val<'b>) -> Val<'b> {
    let (b, bytes) = (f.b, api::MATRIX.bytes);
    let (count, list) = (f.cell(MAX_MATRIX_SHAPES), f.address(Entry::Extensions, 0));
    b.each((0, MAX_MATRIX_SHAPES, 1), |index| _ = f.fill(list + index * bytes, &api::MATRIX, &[]));
    f.attempt("GetPhysicalDeviceCooperativeMatrixPropertiesKHR", &[physical, count, list]);
    b.fold((0, f.word(count), 1), &[b.index(0)], |index, met| {
        let read = |name| f.read(list + index * bytes, &api::MATRIX, name);
        let size = read("m_size");
        let fields = [
            ("a_type", api::HALF),
            ("b_type", api::HALF),
            ("c_type", api::SINGLE),
            ("result_type", api::SINGLE),
            ("saturating_accumulation", 0),
            ("scope", api::SUBGROUP_SCOPE),
        ];
        let is_square = read("n_size").eq(size) & read("k_size").eq(size);
        let fits =
            fields.into_iter().fold(is_square, |all, (name, value)| all & read(name).eq(value));
        let bit = |side: i64, need: Need| (fits & size.eq(side)).select(b.index(need as i64), 0);
        vec![met[0] | bit(8, Need::Matrices8) | bit(16, Need::Matrices16)]
    })[0]
}
