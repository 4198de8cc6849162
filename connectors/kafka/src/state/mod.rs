//! What jobs keep in the state topic. It is compacted, so the last record under each key never expires.
//!
//! Partition 0 has every job's claims, which are written outside transactions. Each job's own records are in one of the
//! others, and commit with its batches.

mod claims;
mod ledger;

use plimsoll_engine::{Result, Table, TableName};
use plimsoll_kit::sink::{Owner, Relation, finding, read_record, refusal};
use plimsoll_kit::{Existing, Place};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::claims::{Claim, Claims, Found};
pub(crate) use self::ledger::{ConsumerRows, Head, Ledger, Log, Shapes, TableRecord};
use crate::client::{NewTopic, Topic};
use crate::{Decimals, Format, PartitionBy};

const VERSION: u64 = 1;
/// A job that crashes holds up the start of others in its partition, so they are spread. The number must never change.
const PARTITIONS: usize = 16;

/// Where and how one table is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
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

impl Target {
    /// The table `name` of `job`, as an owner of rows here.
    pub(crate) fn owner<'a>(&'a self, job: u64, name: &'a TableName) -> TopicOwner<'a> {
        TopicOwner { target: self, owner: Owner { job, table: name, place: &self.place } }
    }

    /// Whether the table's records have keys. Canal gives none, but a merged row must show its origin there too.
    pub(crate) fn has_keys(&self, table: &Table) -> bool {
        !table.is_keyless() && (self.layout.format != Format::Canal || self.place.merge.is_some())
    }

    /// Whether the format has a record for each thing that can happen to a whole table.
    pub(crate) fn has_marks(&self) -> bool {
        self.layout.format == Format::Plimsoll
    }

    pub(crate) fn check_compaction(&self, table: &Table, is_compacted: bool) -> Result<()> {
        if !is_compacted || self.has_keys(table) {
            return Ok(());
        }
        let cause =
            format!("the topic {} is compacted, but the records of {} have no key", self.topic, table.name);
        Err(refusal(cause).with_parking_of(&table.name, "set the topic's cleanup.policy to delete"))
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
        Err(refusal(cause).with_new_copy_of(name, "put the settings back, or"))
    }
}

/// One table of one job, with its target.
#[derive(Clone, Copy)]
pub(crate) struct TopicOwner<'a> {
    target: &'a Target,
    owner: Owner<'a>,
}

impl TopicOwner<'_> {
    /// What `other` is to this table, if their rows meet. It fails if the two cannot be in one topic.
    pub(crate) fn relation_to(self, other: TopicOwner<'_>, existing: Existing) -> Result<Option<Relation>> {
        let (own, theirs) = (self.target, other.target);
        if own.topic != theirs.topic {
            return Ok(None);
        }
        let has_same_name = own.place.to_string() == theirs.place.to_string();
        // In a topic for all tables, the name in each key keeps the rows apart.
        let relation = match own.is_shared && !has_same_name && own.place.origin != theirs.place.origin {
            true => None,
            false => Some(self.owner.relation_to(
                &other.owner,
                format_args!("the topic {}", own.topic),
                existing,
            )?),
        };
        let is_alike = match relation {
            Some(Relation::Same) => return Ok(relation),
            // Consumers must take the new records for changes to the rows that they hold.
            Some(Relation::Rival) => {
                own.layout == theirs.layout && own.place.merge == theirs.place.merge && has_same_name
            }
            _ => own.layout == Layout { partition_by: own.layout.partition_by, ..theirs.layout },
        };
        if is_alike && own.is_shared == theirs.is_shared {
            return Ok(relation);
        }
        let cause =
            format!("the topic {} has {}, whose job wrote it in another way", own.topic, theirs.place.origin);
        let lead = "use that job's format, partitioning and routes, use another topic, delete this one";
        Err(refusal(cause).with_parking_of(self.owner.table, lead))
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
    Err(finding(format!("the state topic {name} {fault}"), remedy))
}

#[derive(Serialize)]
struct Stored<T> {
    version: u64,
    #[serde(flatten)]
    record: T,
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Stored { version: VERSION, record }).expect("a record is plain data")
}

fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let what = format!("the state topic's record {key:?}");
    let Versioned { version } = serde_json::from_slice(value).map_err(|why| {
        finding(
            format!("{what} is not readable: {why}"),
            "set `state_topic` to a topic that only Plimsoll writes to",
        )
    })?;
    read_record(&what, version, VERSION, value)
}

#[cfg(test)]
mod tests {
    use super::ledger::{Ends, Timeout};
    use super::*;

    const TARGET: &str = r#""seat":{"topic":"orders","is_shared":false,"place":{"database":null,"table":"orders","is_routed":true,"origin":"eu/shop.orders","merge":"key"},"layout":{"format":"debezium","schemas":true,"decimals":"precise","partition_by":"key"}}"#;

    fn round_trip<T: Serialize + DeserializeOwned>(fields: &str) {
        let text = format!(r#"{{"version":1,{fields}}}"#);
        assert_eq!(String::from_utf8(encode(&decode::<T>("k", text.as_bytes()).unwrap())).unwrap(), text);
    }

    #[test]
    fn version_1_is_read_and_written_as_it_is_stored() {
        round_trip::<Head>(r#""epoch":3,"batch":{"job":18446744073709551615,"epoch":2,"number":7}"#);
        round_trip::<Ends>(r#""ends":[5,0,9]"#);
        round_trip::<Timeout>(r#""seconds":80"#);
        round_trip::<Claim>(&format!(r#""job":255,"epoch":2,{TARGET},"found":"job","ousted":[9]"#));
        round_trip::<TableRecord>(&format!(
            r#""name":{{"database":"shop","table":"orders"}},{TARGET},"claim":4,"partitions":3,"is_keyless":false,"rows":"stale","is_copying":true"#
        ));
        round_trip::<TableRecord>(&format!(
            r#""name":{{"database":"shop","table":"orders"}},{TARGET},"claim":4,"partitions":2,"is_keyless":true,"rows":"current","is_copying":false,"log":{{"starts":[7,0],"is_partial":false,"shapes":"behind"}}"#
        ));
    }

    #[test]
    fn a_later_version_is_refused() {
        let error = decode::<Head>("k", br#"{"version":2,"epoch":3}"#).err().unwrap();
        assert!(error.cause().contains("has format 2"), "{error}");
    }
}
