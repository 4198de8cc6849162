//! A choice of tables by name.

use std::fmt;
use std::sync::Arc;

use crate::TableName;

/// Chooses some tables. By default it chooses none. It equals only its clones.
#[derive(Clone, Default)]
pub struct TableFilter(Option<Arc<Matches>>);

type Matches = dyn Fn(&TableName) -> bool + Send + Sync;

impl TableFilter {
    /// The tables for which `matches` is true.
    pub fn new(matches: impl Fn(&TableName) -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(matches)))
    }

    /// Whether it chooses this one.
    pub fn matches(&self, name: &TableName) -> bool {
        self.0.as_ref().is_some_and(|matches| matches(name))
    }
}

impl PartialEq for TableFilter {
    fn eq(&self, other: &Self) -> bool {
        let address = |filter: &Self| filter.0.as_ref().map(|matches| Arc::as_ptr(matches).cast::<()>());
        address(self) == address(other)
    }
}

impl Eq for TableFilter {}

impl fmt::Debug for TableFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TableFilter")
    }
}
