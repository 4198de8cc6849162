//! The horizontal axis: every moment that is drawn, in the binlog's order.
//!
//! Moments are spaced evenly, not by bytes. A position is therefore as wide as all that happened there, so the chunks of
//! a quiet server stand side by side, and one huge transaction does not squeeze out the rest.

use std::sync::Arc;

use plimsoll_engine::Position;
use plimsoll_engine::source::Origin;
use serde::Serialize;

use crate::replay::Scene;

/// A moment's number: at first in the order of the replay, and in the page from left to right.
pub(super) type X = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    /// How many servers the job has followed by then. Positions on two servers cannot be compared.
    era: usize,
    position: Position,
    step: u64,
}

#[derive(Debug, Default)]
pub(super) struct Axis {
    origins: Vec<Arc<Origin>>,
    moments: Vec<Moment>,
}

/// The moments from left to right.
#[derive(Debug, Default, Serialize)]
pub(super) struct Ruler {
    files: Vec<File>,
    offsets: Vec<u64>,
    steps: Vec<u64>,
}

#[derive(Debug, Serialize)]
struct File {
    /// Its first moment.
    x: X,
    /// Both are empty before the first run.
    name: String,
    server: String,
}

impl Axis {
    /// The moment of this step at `position`.
    pub(super) fn at(&mut self, scene: &Scene, position: Position) -> X {
        if let Some(origin) = scene.machine.as_ref().map(|machine| machine.view().origin)
            && self
                .origins
                .last()
                .is_none_or(|last| (&last.server, &last.log_name) != (&origin.server, &origin.log_name))
        {
            self.origins.push(Arc::clone(origin));
        }
        let moment = Moment { era: self.origins.len(), position, step: scene.number };
        if self.moments.last() != Some(&moment) {
            self.moments.push(moment);
        }
        self.moments.len() - 1
    }

    /// The moment of this step where the stream stands, or at the end of the transaction that it is in.
    pub(super) fn now(&mut self, scene: &Scene) -> X {
        let view = scene.machine.as_ref().map(|machine| machine.view());
        self.at(scene, view.map(|view| view.open.map_or(view.position, |open| open.end)).unwrap_or_default())
    }

    /// Also gives each moment's index in the page.
    pub(super) fn finish(self) -> (Ruler, Vec<X>) {
        let mut order = Vec::from_iter(self.moments.into_iter().zip(0..));
        order.sort();
        let mut ruler = Ruler::default();
        let mut indexes = vec![0; order.len()];
        let mut file = None;
        for (x, (Moment { era, position, step }, number)) in order.into_iter().enumerate() {
            if file.replace((era, position.file)) != Some((era, position.file)) {
                let origin = era.checked_sub(1).map(|era| &self.origins[era]);
                let names = origin.map(|origin| (origin.file_name(position.file), origin.server.clone()));
                let (name, server) = names.unwrap_or_default();
                ruler.files.push(File { x, name, server });
            }
            ruler.offsets.push(position.offset);
            ruler.steps.push(step);
            indexes[number] = x;
        }
        (ruler, indexes)
    }
}
