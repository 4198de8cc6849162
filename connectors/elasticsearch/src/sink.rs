//! The sink, as the engine calls it.

use std::fmt;
use std::sync::Arc;

use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Holdings, Part, ReadBack, Result, Run, Sink, SinkInfo,
    Table, TableName,
};

use crate::destination::Cluster;
use crate::read_back;
use crate::session::Session;

/// Writes one job's rows to an [`Elasticsearch`](crate::Elasticsearch) cluster.
pub struct ElasticsearchSink {
    cluster: Arc<Cluster>,
    session: Option<Session>,
}

impl ElasticsearchSink {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, session: None }
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or_else(|| Error::new(ErrorKind::Sink, "the sink is not open"))
    }
}

impl Sink for ElasticsearchSink {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("elasticsearch", Guarantee::Convergent).reads_back(ReadBack::Rows)
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.session = None;
        let session = Session::open(Arc::clone(&self.cluster), run).await?;
        Ok(self.session.insert(session).record.batch)
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.session()?.retype_all(tables).await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        let session = self.session()?;
        read_back::read(&session.cluster, session.run.job(), &session.record, holdings).await
    }

    fn waive(&mut self, tables: &[TableName]) {
        if let Some(session) = &mut self.session {
            session.waived = tables.to_vec();
            session.outlets.clear();
        }
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.session()?.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.session()?.commit(commit).await
    }

    async fn probe(&mut self) -> Result<()> {
        self.session()?.probe().await
    }

    /// A job that had nothing to write must not end as if all were well while an index is missing.
    async fn close(&mut self) -> Result<()> {
        self.session.take().map_or(Ok(()), |session| session.check_all_in_place())
    }
}

impl fmt::Debug for ElasticsearchSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ElasticsearchSink").field("cluster", &self.cluster).finish_non_exhaustive()
    }
}
