//! Checks that no value of a hidden column reaches the machine, a trace or a store.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use plimsoll_engine::run::{Activity, Recorder};

use crate::model::{Replica, SECRET};
use crate::witness::Witness;

#[derive(Clone, Debug)]
pub(super) struct LeakCheck {
    pub(super) replica: Arc<Replica>,
    pub(super) witness: Arc<Witness>,
}

/// A value's hash is made from all its bytes, so a hasher can search any type.
struct Search(bool);

impl Hasher for Search {
    fn write(&mut self, bytes: &[u8]) {
        self.0 |= memchr::memmem::find(bytes, SECRET.as_bytes()).is_some();
    }

    fn finish(&self) -> u64 {
        self.0.into()
    }
}

impl LeakCheck {
    pub(super) fn check(&self, receiver: &str, given: &impl Hash) {
        let mut search = Search(false);
        given.hash(&mut search);
        // After DDL that the binlog has lost, the model's SELECT mixes columns up. A real one goes by their names.
        if search.0 && !self.replica.database().has_lost_any_ddl() {
            self.witness.breach(format_args!("{receiver} is given the value of a hidden column"));
        }
    }
}

impl Recorder for LeakCheck {
    fn record(&self, activity: Activity<'_>) {
        if let Activity::Input(_, input) = activity {
            self.check("the recorder", input);
        }
    }
}
