//! The `data_format` attribute.

use netkiln_graph::{Expr, ensure};

use super::{Call, unsupported};
use crate::Result;

/// Where a tensor of some rank has its channels.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub channel_axis: usize,
    pub rank: usize,
}

impl Layout {
    pub fn of(n: &Call, rank: usize) -> Result<Layout> {
        ensure!(rank >= 2, "its input must have a batch and a channel axis");
        match n.text("data_format", "NHWC") {
            "NHWC" | "NDHWC" | "CHANNELS_LAST" => Ok(Layout { channel_axis: rank - 1, rank }),
            "NCHW" | "NCDHW" | "CHANNELS_FIRST" => Ok(Layout { channel_axis: 1, rank }),
            other => Err(unsupported("data_format", other)),
        }
    }

    pub fn to_channels_last(self, x: Expr) -> Expr {
        x.move_axis(self.channel_axis, self.rank - 1)
    }

    pub fn restore(self, x: Expr) -> Expr {
        x.move_axis(self.rank - 1, self.channel_axis)
    }

    pub fn spatial_axes(self) -> impl Iterator<Item = usize> {
        (1..self.rank).filter(move |&axis| axis != self.channel_axis)
    }

    /// The spatial entries of an attribute that has one for each axis. If it is absent, they are 1.
    pub fn spatial(self, name: &str, entries: &[i64]) -> Result<Vec<usize>> {
        if entries.is_empty() {
            return Ok(vec![1; self.rank - 2]);
        }
        let is_valid = entries.len() == self.rank
            && entries.iter().all(|&entry| (1..=1 << 24).contains(&entry));
        ensure!(is_valid, "its {name} {entries:?} must be {} numbers from 1 to 2^24", self.rank);
        if entries[0] != 1 || entries[self.channel_axis] != 1 {
            return Err(unsupported(
                name,
                format!("{entries:?}, which spans the batch or the channels,"),
            ));
        }
        Ok(self.spatial_axes().map(|axis| entries[axis] as usize).collect())
    }
}
