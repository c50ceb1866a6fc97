//! All that depends on the machine that Netkiln itself runs on. Building a library needs none of the loading.

mod library;
mod session;
mod shared_weights;

use netkiln_kernel::Isa;

pub use library::Library;
pub use session::Session;
pub(crate) use session::dims_for;
pub use shared_weights::SharedWeights;

/// Whether this CPU has the instruction set.
pub fn can_run(isa: Isa) -> bool {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::X86V3 => {
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("bmi2")
        }
        #[cfg(target_arch = "x86_64")]
        Isa::X86V4 => {
            can_run(Isa::X86V3)
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512vnni")
        }
        Isa::Arm64 => cfg!(target_arch = "aarch64"),
        #[cfg(target_arch = "aarch64")]
        Isa::Arm64Dot => std::arch::is_aarch64_feature_detected!("dotprod"),
        _ => false,
    }
}

/// Gives a temporary file the permissions that a new ordinary one would have.
pub fn set_permissions(builder: &mut tempfile::Builder, executable: bool) {
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if executable { 0o777 } else { 0o666 }));
}
