//! What runs a model's kernels, and how exactly.

use std::str::FromStr;

use crate::Error;

/// What a library computes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The CPU alone.
    #[default]
    Cpu,
    /// A GPU, through Vulkan or WebGPU. Where there is none, a context cannot be made.
    Gpu,
    /// A GPU if there is one, and otherwise the CPU. The library holds the code and the weights for
    /// both.
    GpuOrCpu,
}

/// The narrowest floats that products may multiply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision.
    #[default]
    F32,
    /// Half precision. A CPU that multiplies in it also adds up to 128 products in it.
    F16,
    /// The upper 16 bits of single precision, on a CPU.
    BF16,
}

/// As `--device` spells it.
impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Device, Error> {
        match text {
            "cpu" => Ok(Device::Cpu),
            "gpu" => Ok(Device::Gpu),
            "gpu,cpu" => Ok(Device::GpuOrCpu),
            _ => Err(Error::Refused(format!(
                "the device can be `cpu`, `gpu` or `gpu,cpu`, not `{text}`"
            ))),
        }
    }
}

/// As `--precision` spells it.
impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Precision, Error> {
        match text {
            "f32" => Ok(Precision::F32),
            "f16" => Ok(Precision::F16),
            "bf16" => Ok(Precision::BF16),
            _ => Err(Error::Refused(format!(
                "the precision can be `f32`, `f16` or `bf16`, not `{text}`"
            ))),
        }
    }
}
