//! What jobs keep in the state topic. It is compacted, so the last record under each key never expires.
//!
//! Partition 0 has every job's claims, which are written outside transactions. Each job's own records are in one of the
//! others, and commit with its batches.

mod claims;
mod ledger;

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use plimsoll_kit::Place;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::claims::{Claim, Claims, Found};
pub(crate) use self::ledger::{Head, Held, Ledger, Log, Rows, Shapes};
use crate::client::{NewTopic, Topic};
use crate::{Decimals, Format, PartitionBy};

const VERSION: u32 = 1;
/// A job that crashes holds up the start of others in its partition, so they are spread. The number must never change.
const PARTITIONS: usize = 16;

/// Where and how one table is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub(crate) topic: String,
    /// Whether the topic is one for all tables.
    pub(crate) is_shared: bool,
    pub(crate) place: Place,
    pub(crate) layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) format: Format,
    pub(crate) schemas: bool,
    pub(crate) decimals: Decimals,
    pub(crate) partition_by: PartitionBy,
}

impl Seat {
    /// Whether the two have the same table's rows in the same topic.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.topic == other.topic && self.place.origin == other.place.origin
    }

    /// Fails unless consumers of `other`, the same table's seat in another job, would understand this one's records as
    /// being about the rows that they hold.
    pub(crate) fn check_succeeds(&self, other: &Self, name: &TableName) -> Result<()> {
        let way = |seat: &Self| (seat.layout, seat.is_shared, seat.place.merge, seat.place.to_string());
        if way(self) == way(other) {
            return Ok(());
        }
        let cause =
            format!("the topic {} has {name} from another job, which wrote it in another way", self.topic);
        Err(Error::new(ErrorKind::Sink, cause).with_remedy(
            "use that job's format, partitioning and routes, use another topic, or delete this one",
        ))
    }

    /// Fails if `other`, another table's seat, leaves no room for this one.
    pub(crate) fn check_beside(&self, other: &Self, name: &TableName) -> Result<()> {
        let are_apart = self.is_shared && self.place.to_string() != other.place.to_string();
        let merge = self.place.merge.is_some() && self.place.merge == other.place.merge;
        let are_alike = self.is_shared == other.is_shared
            && self.layout == Layout { partition_by: self.layout.partition_by, ..other.layout };
        if self.topic != other.topic || are_alike && (are_apart || merge) {
            return Ok(());
        }
        let how = if are_alike {
            "and the two are not merged in the same way"
        } else {
            "which is written in another way"
        };
        let cause = format!("{name} would share the topic {} with {}, {how}", self.topic, other.place.origin);
        Err(Error::new(ErrorKind::Sink, cause)
            .with_parking_of(name, "route it elsewhere, or merge both with the same `origin` and format"))
    }

    /// Fails unless the table was last written as the config says now.
    pub(crate) fn check_unmoved(&self, recorded: &Self, name: &TableName) -> Result<()> {
        self.place.check_unmoved(&recorded.place, name)?;
        if self == recorded {
            return Ok(());
        }
        let cause = format!(
            "the config's topic, format or partitioning for {name} is not that by which it was sent to {}",
            recorded.topic
        );
        Err(Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, "put the settings back, or"))
    }
}

pub(crate) fn new_topic(name: &str) -> NewTopic<'_> {
    let compact = ("cleanup.policy", "compact");
    // Each start reads what is not compacted yet, so segments are small. 50 MiB is the least that Confluent Cloud allows.
    let configs = vec![
        vec![
            compact,
            ("segment.bytes", "4194304"),
            ("min.compaction.lag.ms", "0"),
            ("unclean.leader.election.enable", "false"),
        ],
        vec![compact, ("segment.bytes", "52428800")],
        vec![compact],
    ];
    NewTopic { name, partitions: Some(PARTITIONS), configs }
}

pub(crate) fn check_topic(name: &str, topic: &Topic) -> Result<()> {
    let (fault, remedy) = if topic.expires || !topic.is_compacted {
        ("is not kept by compaction alone", "set its cleanup.policy to compact".to_owned())
    } else if topic.partitions < PARTITIONS {
        ("has too few partitions", format!("give it {PARTITIONS}"))
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Sink, format!("the state topic {name} {fault}")).with_remedy(remedy))
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Stored { version: VERSION, record }).expect("a record is plain data")
}

fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let unreadable = |why| {
        Error::new(ErrorKind::Sink, format!("the state topic's record {key:?} is not readable: {why}"))
            .with_remedy("set `state_topic` to a topic that only Plimsoll writes to")
    };
    let Versioned { version } = serde_json::from_slice(value).map_err(unreadable)?;
    if version != VERSION {
        let cause = format!(
            "the state topic's record {key:?} has version {version}, and this program knows {VERSION}"
        );
        return Err(Error::new(ErrorKind::Sink, cause).with_remedy("use the newer Plimsoll that wrote it"));
    }
    serde_json::from_slice(value).map(|stored: Stored<T>| stored.record).map_err(unreadable)
}

#[cfg(test)]
mod tests {
    use super::ledger::{Ends, Timeout};
    use super::*;

    const SEAT: &str = r#""seat":{"topic":"orders","is_shared":false,"place":{"database":null,"table":"orders","is_routed":true,"origin":"eu/shop.orders","merge":"key"},"layout":{"format":"debezium","schemas":true,"decimals":"precise","partition_by":"key"}}"#;

    fn round_trip<T: Serialize + DeserializeOwned>(fields: &str) {
        let text = format!(r#"{{"version":1,{fields}}}"#);
        assert_eq!(String::from_utf8(encode(&decode::<T>("k", text.as_bytes()).unwrap())).unwrap(), text);
    }

    #[test]
    fn version_1_is_read_and_written_as_it_is_stored() {
        round_trip::<Head>(r#""epoch":3,"batch":{"job":18446744073709551615,"epoch":2,"number":7}"#);
        round_trip::<Ends>(r#""ends":[5,0,9]"#);
        round_trip::<Timeout>(r#""seconds":80"#);
        round_trip::<Claim>(&format!(r#""job":255,"epoch":2,{SEAT},"found":"job","ousted":[9]"#));
        round_trip::<Held>(&format!(
            r#""name":{{"database":"shop","table":"orders"}},{SEAT},"claim":4,"partitions":3,"is_keyless":false,"rows":"stale","is_copying":true"#
        ));
        round_trip::<Held>(&format!(
            r#""name":{{"database":"shop","table":"orders"}},{SEAT},"claim":4,"partitions":2,"is_keyless":true,"rows":"current","is_copying":false,"log":{{"starts":[7,0],"is_partial":false,"shapes":"behind"}}"#
        ));
    }

    #[test]
    fn a_later_version_is_refused() {
        let error = decode::<Head>("k", br#"{"version":2,"epoch":3}"#).err().unwrap();
        assert!(error.cause().contains("has version 2"), "{error}");
    }
}
