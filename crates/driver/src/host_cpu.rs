//! Which features, family and caches this machine's CPU has.

use std::sync::LazyLock;

use netkiln_kernel::{Architecture, Features, Machine, Tuning};

#[derive(Default)]
struct Cpu {
    /// None if it lacks even the least level.
    level: Option<(Architecture, Features)>,
    /// Or another part of x86's baseline.
    lacks_avx2: bool,
    profile: Option<&'static str>,
    l1_bytes: Option<usize>,
    l2_bytes: Option<usize>,
}

/// It is read once, so that the builds of one process agree even where its cores differ.
static CPU: LazyLock<Cpu> = LazyLock::new(detect);

/// Whether this CPU has all that the machine's code may use.
pub fn can_run(machine: &Machine) -> bool {
    CPU.level.is_some_and(|(own, features)| {
        own == machine.architecture
            && features.contains(machine.features)
            && (!CPU.lacks_avx2 || machine.has(Features::NO_AVX))
    })
}

/// This CPU's profile with its real caches. What cannot be found out stays as `machine` has it.
pub fn tuning(machine: &Machine) -> Tuning {
    let profile =
        CPU.profile.and_then(|name| machine.architecture.profile(name)).unwrap_or(machine.tuning);
    // A hypervisor may report anything.
    let l1_bytes = CPU
        .l1_bytes
        .filter(|bytes| (8 << 10..=1 << 20).contains(bytes))
        .unwrap_or(profile.l1_bytes);
    let l2_bytes = CPU
        .l2_bytes
        .filter(|bytes| (64 << 10..=16 << 20).contains(bytes))
        .unwrap_or(profile.l2_bytes);
    Tuning { l1_bytes, l2_bytes, ..profile }
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Cpu {
    use std::arch::is_x86_feature_detected as has;

    use raw_cpuid::{CacheType, CpuId};

    let mut features = Features::NO_AVX;
    features.set(Features::AVX_VNNI, has!("avxvnni"));
    features.set(
        Features::AVX512,
        has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl"),
    );
    features.set(Features::AVX512_VNNI, has!("avx512vnni"));
    features.set(Features::BF16, has!("avx512bf16"));
    features.set(Features::FP16, has!("avx512fp16"));
    let has_baseline = has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2");
    let has_sse = has!("ssse3") && has!("sse4.1") && has!("sse4.2") && has!("popcnt");

    let cpuid = CpuId::new();
    let cache_bytes = |level: u8| {
        let mut caches = cpuid.get_cache_parameters()?;
        let cache = caches
            .find(|cache| cache.level() == level && cache.cache_type() != CacheType::Instruction)?;
        Some(
            cache.associativity()
                * cache.physical_line_partitions()
                * cache.coherency_line_size()
                * cache.sets(),
        )
    };
    let identity = cpuid.get_vendor_info().zip(cpuid.get_feature_info());
    Cpu {
        level: has_sse.then_some((Architecture::X86, features)),
        lacks_avx2: !has_baseline,
        profile: identity.and_then(|(vendor, info)| {
            x86_profile(vendor.as_str(), info.family_id(), info.model_id())
        }),
        l1_bytes: cache_bytes(1),
        l2_bytes: cache_bytes(2),
    }
}

#[cfg(target_arch = "aarch64")]
fn detect() -> Cpu {
    use std::arch::is_aarch64_feature_detected as has;

    let mut features = Features::empty();
    features.set(Features::DOTPROD, has!("dotprod"));
    features.set(Features::FP16, has!("fp16"));
    features.set(Features::I8MM, has!("i8mm"));
    features.set(Features::BF16, has!("bf16"));
    let level = Some((Architecture::Arm64, features));
    if cfg!(target_vendor = "apple") {
        return Cpu { level, profile: Some("apple"), ..Cpu::default() };
    }
    Cpu { level, ..described_in("/sys/devices/system/cpu".as_ref()) }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn detect() -> Cpu {
    Cpu::default()
}

#[cfg(any(target_arch = "x86_64", test))]
fn x86_profile(vendor: &str, family: u8, model: u8) -> Option<&'static str> {
    Some(match (vendor, family, model) {
        ("AuthenticAMD", 0x17, _) => "zen2",
        ("AuthenticAMD", 0x19, 0x00..=0x0f | 0x20..=0x5f) => "zen3",
        // The Zen 5 of most laptops takes 512 bits in two parts, as Zen 4 does.
        ("AuthenticAMD", 0x19, _) | ("AuthenticAMD", 0x1a, 0x20..=0x2f | 0x60..=0x6f) => "zen4",
        ("AuthenticAMD", 0x1a.., _) => "zen5",
        // The last three are Westmere.
        ("GenuineIntel", 6, 0x1a | 0x1e | 0x1f | 0x2e | 0x25 | 0x2c | 0x2f) => "nehalem",
        ("GenuineIntel", 6, 0x55) => "skylake-server",
        ("GenuineIntel", 6, 0x6a | 0x6c) => "icelake-server",
        ("GenuineIntel", 6, 0x8f | 0xad | 0xae | 0xcf) => "sapphire-rapids",
        ("GenuineIntel", 6, 0x97 | 0x9a | 0xaa | 0xac | 0xb7 | 0xba | 0xbf) => "alder-lake",
        _ => return None,
    })
}

#[cfg(any(target_arch = "aarch64", test))]
fn arm_profile(midr: u64) -> Option<&'static str> {
    let (implementer, part) = (midr >> 24 & 0xff, midr >> 4 & 0xfff);
    Some(match (implementer, part) {
        (0x41, 0xd03) => "cortex-a53",
        // Also the A510 and the A520.
        (0x41, 0xd05 | 0xd46 | 0xd80) => "cortex-a55",
        // Also the A77, A78, A710, A715 and A720.
        (0x41, 0xd0b | 0xd0d | 0xd41 | 0xd47 | 0xd4d | 0xd81) => "cortex-a76",
        // Also the N2.
        (0x41, 0xd0c | 0xd49) => "neoverse-n1",
        // Also the Cortex-X1 and X2.
        (0x41, 0xd40 | 0xd44 | 0xd48) => "neoverse-v1",
        // Also the V3, and the Cortex-X3 and X4.
        (0x41, 0xd4f | 0xd84 | 0xd4e | 0xd82) => "neoverse-v2",
        (0x61, _) => "apple",
        _ => return None,
    })
}

/// An ARM CPU as Linux describes it under `folder`. Where cores differ, the last is usually one of
/// the largest.
#[cfg(any(target_arch = "aarch64", test))]
fn described_in(folder: &std::path::Path) -> Cpu {
    let read =
        |file: String| Some(std::fs::read_to_string(folder.join(file)).ok()?.trim().to_owned());
    let Some(online) = read("online".to_owned()) else { return Cpu::default() };
    let last = online.rsplit([',', '-']).next().unwrap_or_default();
    let cache_bytes = |level: &str| {
        let of = |index: usize, file: &str| read(format!("cpu{last}/cache/index{index}/{file}"));
        let holds_data = |index| of(index, "type").is_some_and(|kind| kind != "Instruction");
        let index = (0..4)
            .find(|&index| of(index, "level").as_deref() == Some(level) && holds_data(index))?;
        let kibibytes: usize = of(index, "size")?.strip_suffix('K')?.parse().ok()?;
        let sharers: u32 = of(index, "shared_cpu_map")?
            .chars()
            .flat_map(|c| c.to_digit(16))
            .map(u32::count_ones)
            .sum();
        (kibibytes << 10).checked_div(sharers as usize)
    };
    let midr = read(format!("cpu{last}/regs/identification/midr_el1"));
    let profile =
        midr.and_then(|midr| arm_profile(u64::from_str_radix(midr.strip_prefix("0x")?, 16).ok()?));
    Cpu { profile, l1_bytes: cache_bytes("1"), l2_bytes: cache_bytes("2"), ..Cpu::default() }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;

    use super::*;

    #[test]
    fn the_profiles_that_hosts_get_are_those_of_the_table() {
        let table = |architecture: Architecture| {
            let names = architecture.profiles().iter().map(|profile| profile.name);
            names.filter(|&name| name != "generic").collect::<BTreeSet<_>>()
        };
        let families = [
            ("GenuineIntel", 6),
            ("AuthenticAMD", 0x17),
            ("AuthenticAMD", 0x19),
            ("AuthenticAMD", 0x1a),
        ];
        let models = |(vendor, family)| {
            (0..=255).filter_map(move |model| x86_profile(vendor, family, model))
        };
        assert_eq!(
            families.into_iter().flat_map(models).collect::<BTreeSet<_>>(),
            table(Architecture::X86)
        );
        let parts = (0..0x1000)
            .flat_map(|part| [0x41, 0x61].map(|implementer| implementer << 24 | part << 4));
        assert_eq!(
            parts.filter_map(arm_profile).collect::<BTreeSet<_>>(),
            table(Architecture::Arm64)
        );
    }

    #[test]
    fn the_last_core_is_read_with_its_share_of_each_cache() {
        let folder = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("online", "0-3,6-7");
        write("cpu7/regs/identification/midr_el1", "0x00000000414fd0b1");
        let caches = [
            ["1", "Instruction", "32K", "80"],
            ["1", "Data", "64K", "80"],
            ["2", "Unified", "1024K", "0,c0"],
        ];
        for (index, cache) in caches.into_iter().enumerate() {
            for (file, text) in ["level", "type", "size", "shared_cpu_map"].into_iter().zip(cache) {
                write(&format!("cpu7/cache/index{index}/{file}"), text);
            }
        }
        let cpu = described_in(folder.path());
        assert_eq!(
            (cpu.profile, cpu.l1_bytes, cpu.l2_bytes),
            (Some("cortex-a76"), Some(64 << 10), Some(512 << 10))
        );
    }
}
