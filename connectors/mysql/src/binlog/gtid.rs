//! Global transaction ids and sets of them, in MySQL's form and in MariaDB's.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::binlog::events::{GtidEvent, PreviousGtidsEvent};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::event::Event;
use super::kind;
use crate::reader::{DecodeError, Reader};

/// What numbers a series of transactions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Series {
    /// The tag is empty for a GTID with none.
    MySql { uuid: Uuid, tag: Box<str> },
    /// A domain's transactions are in one order on every server, so a number stands for all up to it.
    MariaDb { domain: u32, server_id: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gtid {
    pub(crate) series: Series,
    pub(crate) number: u64,
}

/// For each series, the first and last numbers of rising runs that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GtidSet(BTreeMap<Series, Vec<(u64, u64)>>);

/// Digits only, where Rust would also take a sign.
fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

impl Series {
    fn mysql(uuid: [u8; 16], tag: Option<&str>) -> Self {
        Self::MySql { uuid: Uuid::from_bytes(uuid), tag: tag.unwrap_or_default().into() }
    }

    pub(crate) fn domain(&self) -> Option<u32> {
        match self {
            Self::MySql { .. } => None,
            Self::MariaDb { domain, .. } => Some(*domain),
        }
    }
}

impl Gtid {
    /// The GTID of a MySQL event, unless it is anonymous.
    pub(super) fn of_mysql(event: &GtidEvent) -> Option<Self> {
        let series = Series::mysql(event.sid(), event.tag().map(|tag| tag.as_str()));
        (event.gno() > 0).then(|| Self { series, number: event.gno() })
    }
}

impl GtidSet {
    /// Reads `uuid:1-5:7:tag:1,uuid:3` or `0-1-5,1-2-3`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            match part.split_once(':') {
                Some((uuid, items)) => set.parse_mysql(uuid, items)?,
                None => {
                    let [domain, server_id, last] = part.split('-').collect::<Vec<_>>()[..] else {
                        return None;
                    };
                    let series = Series::MariaDb { domain: number(domain)?, server_id: number(server_id)? };
                    set.insert(&Gtid { series, number: number(last).filter(|&last| last > 0)? });
                }
            }
        }
        Some(set)
    }

    fn parse_mysql(&mut self, uuid: &str, items: &str) -> Option<()> {
        let uuid = uuid.parse::<Hyphenated>().ok()?.into_uuid();
        let mut series = Series::MySql { uuid, tag: "".into() };
        let mut wants_run = true;
        for item in items.split(':').map(str::trim) {
            wants_run = item.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
            if wants_run {
                let is_tag = item.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                series = Series::MySql { uuid, tag: is_tag.then(|| item.to_ascii_lowercase())?.into() };
            } else {
                let (first, last) = item.split_once('-').unwrap_or((item, item));
                let run = Some((number(first)?, number(last)?));
                self.add(&series, run.filter(|&(first, last)| 0 < first && first <= last)?);
            }
        }
        (!wants_run).then_some(())
    }

    /// The transactions before a file, if this is the event at its head that lists them.
    pub(super) fn before_file(event: &Event) -> Result<Option<Self>, DecodeError> {
        let mut set = Self::default();
        match event.header().event_type_raw() {
            kind::PREVIOUS_GTIDS => {
                let previous: PreviousGtidsEvent<'_> =
                    event.read_event().map_err(|_| DecodeError::Malformed)?;
                for sid in previous.sids() {
                    let series = Series::mysql(sid.uuid(), sid.tag().map(|tag| tag.as_str()));
                    for run in sid.intervals().iter().filter(|run| run.start() < run.end()) {
                        set.add(&series, (run.start(), run.end() - 1));
                    }
                }
            }
            kind::MARIADB_GTID_LIST => {
                let mut reader = Reader(event.data());
                // The count's top four bits are flags.
                for _ in 0..reader.le(4)? & 0x0fff_ffff {
                    let domain = reader.le(4)? as u32;
                    let server_id = reader.le(4)? as u32;
                    set.insert(&Gtid {
                        series: Series::MariaDb { domain, server_id },
                        number: reader.le(8)?,
                    });
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(set))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn insert(&mut self, Gtid { series, number }: &Gtid) {
        self.add(series, (if series.domain().is_some() { 1.min(*number) } else { *number }, *number));
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        for (series, runs) in &other.0 {
            runs.iter().for_each(|&run| self.add(series, run));
        }
    }

    fn add(&mut self, series: &Series, (first, last): (u64, u64)) {
        let Some(runs) = self.0.get_mut(series) else {
            self.0.insert(series.clone(), vec![(first, last)]);
            return;
        };
        let from = runs.partition_point(|run| run.1.saturating_add(1) < first);
        let to = runs.partition_point(|run| run.0 <= last.saturating_add(1));
        if from == to {
            runs.insert(from, (first, last));
        } else {
            runs[from] = (first.min(runs[from].0), last.max(runs[to - 1].1));
            runs.drain(from + 1..to);
        }
    }

    /// The run that holds this number.
    fn run(&self, series: &Series, number: u64) -> Option<(u64, u64)> {
        let runs = self.0.get(series)?;
        runs.get(runs.partition_point(|run| run.1 < number)).copied().filter(|run| run.0 <= number)
    }

    pub(crate) fn contains(&self, gtid: &Gtid) -> bool {
        self.run(&gtid.series, gtid.number).is_some()
    }

    /// One of its members that `other` lacks.
    pub(crate) fn beyond(&self, other: &Self) -> Option<Gtid> {
        self.0.iter().find_map(|(series, runs)| {
            let covers =
                |&(first, last): &(u64, u64)| other.run(series, first).is_some_and(|run| last <= run.1);
            let &(first, last) = runs.iter().find(|run| !covers(run))?;
            let number = match series {
                Series::MySql { .. } => other.run(series, first).map_or(first, |run| run.1 + 1),
                Series::MariaDb { .. } => last,
            };
            Some(Gtid { series: series.clone(), number })
        })
    }

    /// The last member of each series.
    pub(crate) fn lasts(&self) -> impl Iterator<Item = Gtid> {
        self.0
            .iter()
            .filter_map(|(series, runs)| Some(Gtid { series: series.clone(), number: runs.last()?.1 }))
    }

    /// What follows the series' name when its members are written as the server does: `:1-5:7`, or `-5`.
    pub(super) fn write_members(&self, series: &Series, out: &mut String) {
        let mut digits = itoa::Buffer::new();
        for &(first, last) in self.0.get(series).into_iter().flatten() {
            if series.domain().is_none() {
                out.extend([":", digits.format(first)]);
            }
            if series.domain().is_some() || first < last {
                out.extend(["-", digits.format(last)]);
            }
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql { uuid, tag } => {
                write!(f, "{uuid}")?;
                if tag.is_empty() { Ok(()) } else { write!(f, ":{tag}") }
            }
            Self::MariaDb { domain, server_id } => write!(f, "{domain}-{server_id}"),
        }
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.series, if self.series.domain().is_some() { '-' } else { ':' }, self.number)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const UUID: &str = "0e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn text(set: &GtidSet) -> String {
        let part = |Gtid { series, .. }| {
            let mut part = series.to_string();
            set.write_members(&series, &mut part);
            part
        };
        set.lasts().map(part).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn a_set_is_read_as_servers_write_it() {
        let read =
            |given: &str| GtidSet::parse(&given.replace('@', UUID)).map(|set| text(&set).replace(UUID, "@"));
        assert_eq!(read("@:1-3:9:Tag_1:2:3,\n@:4").as_deref(), Some("@:1-4:9,@:tag_1:2-3"));
        assert_eq!(read("1-2-3, 0-1-100").as_deref(), Some("0-1-100,1-2-3"));
        for bad in
            ["@", "@:", "@:0", "@:3-2", "@:tag", "@:1:a-b:1", "@:+1", "x@:1", "0-1", "0-1-0", "0-1-2-3"]
        {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    proptest! {
        #[test]
        fn a_set_holds_what_was_put_in(lists in [vec((1..24u64, 0..4u64), 0..9), vec((1..24u64, 0..9u64), 0..9)]) {
            let series = Series::mysql([7; 16], None);
            let [(left, in_left), (right, in_right)] = lists.map(|runs| {
                let mut set = GtidSet::default();
                runs.iter().for_each(|&(first, more)| set.add(&series, (first, first + more)));
                (set, runs.into_iter().flat_map(|(first, more)| first..=first + more).collect::<BTreeSet<_>>())
            });
            for number in 0..30 {
                prop_assert_eq!(left.contains(&Gtid { series: series.clone(), number }), in_left.contains(&number));
            }
            prop_assert_eq!(left.beyond(&right).map(|gtid| gtid.number), in_left.difference(&in_right).next().copied());
            prop_assert_eq!(GtidSet::parse(&text(&left)), Some(left));
        }
    }
}
