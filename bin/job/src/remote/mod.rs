//! The sinks that are servers, behind one type, so that the job is compiled once for them all.

mod gate;
mod sink;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use plimsoll_embed::{Result, Table};
use plimsoll_kit::sink::with_some_remedy;
use plimsoll_kit::{Destination, Report, Target, View};
use plimsoll_storage::RocksScratch;

pub(crate) use self::gate::{Gate, PausedJob};
use self::sink::AnySink;
pub(crate) use self::sink::GatedSink;
use crate::variables;

type Make = dyn Fn(Target) -> Result<Box<dyn AnyDestination>> + Send + Sync;

/// Such a sink as the config gives it. Its URL still holds `${NAME}`.
#[derive(Clone)]
pub struct Remote {
    pub(crate) target: Target,
    make: Arc<Make>,
}

impl Remote {
    pub(crate) fn new<D: Destination>(target: Target, options: D::Options) -> Self {
        Self { target, make: Arc::new(move |target| Ok(Box::new(D::new(target, options.clone())?))) }
    }

    pub(crate) fn spill_into(&mut self, state_dir: PathBuf) {
        self.target.scratch = Some(Arc::new(move || Ok(Box::new(RocksScratch::new(&state_dir)?))));
    }

    /// Reads its password from the environment.
    pub(crate) fn destination(&self) -> Result<Box<dyn AnyDestination>> {
        let mut target = self.target.clone();
        target.url = variables::from_environment("the sink URL", &target.url)?;
        if let Some(captured) = &mut target.captured {
            captured.url = variables::from_environment("the source URL", &captured.url)?;
        }
        (self.make)(target)
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)
    }
}

pub(crate) trait AnyDestination: Send + Sync {
    fn sink(&self) -> Box<dyn AnySink>;
    fn check<'a>(&'a self, job: Option<u64>, tables: &'a [Arc<Table>]) -> BoxFuture<'a, Report>;
    fn view(&self, job: u64) -> BoxFuture<'_, Result<View>>;
}

impl<D: Destination> AnyDestination for D {
    fn sink(&self) -> Box<dyn AnySink> {
        Box::new(Destination::sink(self))
    }

    fn check<'a>(&'a self, job: Option<u64>, tables: &'a [Arc<Table>]) -> BoxFuture<'a, Report> {
        Destination::check(self, job, tables).boxed()
    }

    fn view(&self, job: u64) -> BoxFuture<'_, Result<View>> {
        Destination::view(self, job).map_err(with_some_remedy).boxed()
    }
}
