//! The ways in which a call can fail.

use crate::named_enum::named_enum;

named_enum! {
    /// Why a call stops.
    Fault {
        /// Sizes do not fit together.
        Dimension "dimension",
        /// An index in the data is out of range.
        Index "index",
        /// A size that the data decides passed its bound.
        Bound "bound",
        /// The model's own check failed.
        Assertion "assertion",
    }
}

impl Fault {
    /// The status that compiled code returns.
    pub fn status(self) -> i32 {
        match self {
            Fault::Dimension => 3,
            Fault::Index => 4,
            Fault::Bound => 5,
            Fault::Assertion => 6,
        }
    }
}
