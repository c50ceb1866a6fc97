//! The keywords that say what a model runs on.

use netkiln_driver::BuildOptions;
use pyo3::prelude::*;

use crate::raise;

#[derive(FromPyObject)]
pub struct Placement {
    device: String,
    precision: String,
    pub gpu: u16,
}

impl Placement {
    pub fn options(&self) -> PyResult<BuildOptions> {
        let options = BuildOptions::new().device(self.device.parse().map_err(raise)?);
        Ok(options.precision(self.precision.parse().map_err(raise)?).gpu(self.gpu))
    }
}
