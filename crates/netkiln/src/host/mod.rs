//! All that depends on the machine that Netkiln itself runs on. Building a library needs none of the loading.

pub(crate) mod cpu;
mod library;
mod session;
mod shared_weights;

pub use library::Library;
pub use session::Session;
pub(crate) use session::dims_for;
pub use shared_weights::SharedWeights;

/// Gives a temporary file the permissions that a new ordinary one would have.
pub fn set_permissions(builder: &mut tempfile::Builder, executable: bool) {
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if executable { 0o777 } else { 0o666 }));
}
