//! Where a new job begins.

use std::str::FromStr;

use plimsoll_engine::{Error, ErrorKind};

/// Where a new job begins. It is read from text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With a copy of every table.
    #[default]
    Copy,
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim() {
            "copy" => Ok(Self::Copy),
            _ => Err(Error::new(ErrorKind::Config, "`start` must be \"copy\"")),
        }
    }
}
