//! Table-map events, which give the stored form of each column for the row events that follow.

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::TableName;
use serde::{Deserialize, Serialize};

use crate::reader::{DecodeError, Reader};
use crate::selection::Selection;
use crate::types::{Field, Kind};

/// The server gives a table a new id each time it reopens it, so old ones pile up.
const CACHED_MAX: usize = super::limit(16_384, 2);

/// How a column is stored in a row event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Encoding {
    /// With its size in bytes, as are `Enum` and `Set`.
    Int(u8),
    Year,
    /// With its number of bits.
    Bit(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// These three with their number of fractional digits.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    Enum(u8),
    Set(u8),
    /// These two with their greatest length in bytes.
    Fixed(usize),
    Varying(usize),
    /// These four with the size of their length.
    Blob(u8),
    Json(u8),
    Geometry(u8),
    Vector(u8),
    /// MariaDB's COMPRESSED forms of `Varying` and `Blob`.
    DeflatedVarying(usize),
    DeflatedBlob(u8),
    /// A time in a format from before MySQL 5.6, which is only ever passed over. Its size depends on the schema.
    OldTemporal,
}

impl Encoding {
    /// `None` for a form that is not decoded.
    fn read(column_type: u8, meta: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        let mut at_most = |max: u8| {
            meta.byte().and_then(|byte| if byte <= max { Ok(byte) } else { Err(DecodeError::Malformed) })
        };
        Ok(Some(match column_type {
            1 => Self::Int(1),
            2 => Self::Int(2),
            9 => Self::Int(3),
            3 => Self::Int(4),
            8 => Self::Int(8),
            13 => Self::Year,
            16 => Self::Bit(at_most(7)? + 8 * at_most(8)?),
            4 => at_most(4).map(|_| Self::Float)?,
            5 => at_most(8).map(|_| Self::Double)?,
            246 => Self::Decimal { precision: meta.byte()?, scale: meta.byte()? },
            10 => Self::Date,
            17 => Self::Timestamp(at_most(6)?),
            18 => Self::DateTime(at_most(6)?),
            19 => Self::Time(at_most(6)?),
            15 => Self::Varying(meta.le(2)? as usize),
            7 | 11 | 12 => Self::OldTemporal,
            140 => Self::DeflatedBlob(at_most(4)?),
            141 => Self::DeflatedVarying(meta.le(2)? as usize),
            242 => Self::Vector(at_most(4)?),
            245 => Self::Json(at_most(4)?),
            252 => Self::Blob(at_most(4)?),
            255 => Self::Geometry(at_most(4)?),
            254 => match (meta.byte()?, meta.byte()?) {
                (247, bytes @ 1..=2) => Self::Enum(bytes),
                (248, bytes @ 1..=8) => Self::Set(bytes),
                // Two more bits of the length hide, inverted, in the type.
                (real, low) if real | 0x30 == 254 => {
                    Self::Fixed(usize::from(!real & 0x30) << 4 | usize::from(low))
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        }))
    }

    /// Whether this is how the server stores that column.
    pub(super) fn fits(self, field: &Field) -> bool {
        let bytes = |length: usize| length * field.charset.as_ref().map_or(1, |charset| charset.max_bytes);
        let plain = match self {
            // The length counts the byte that says whether the value is deflated.
            Self::DeflatedVarying(max_bytes) => Self::Varying(max_bytes.saturating_sub(1)),
            Self::DeflatedBlob(length_bytes) => Self::Blob(length_bytes),
            Self::OldTemporal => return field.is_excluded && old_temporal_bytes(&field.kind).is_some(),
            // Its values are not read, and the event says how long they are.
            _ if field.is_excluded => return true,
            plain => plain,
        };
        plain
            == match field.kind {
                Kind::Int { bytes, .. } => Self::Int(bytes),
                Kind::Year => Self::Year,
                Kind::Bit(bits) => Self::Bit(bits),
                Kind::Float => Self::Float,
                Kind::Double => Self::Double,
                Kind::Decimal { precision, scale } => Self::Decimal { precision, scale },
                Kind::Date => Self::Date,
                Kind::Time(digits) => Self::Time(digits),
                Kind::DateTime(digits) => Self::DateTime(digits),
                Kind::Timestamp(digits) => Self::Timestamp(digits),
                Kind::Char(length) | Kind::Binary(length) => Self::Fixed(bytes(length)),
                Kind::VarChar(length) | Kind::VarBinary(length) => Self::Varying(bytes(length)),
                Kind::Text(length_bytes) | Kind::Blob(length_bytes) => Self::Blob(length_bytes),
                Kind::Enum(ref labels) => Self::Enum(if labels.len() < 256 { 1 } else { 2 }),
                Kind::Set(ref labels) => {
                    Self::Set(if labels.len() <= 32 { labels.len().div_ceil(8) as u8 } else { 8 })
                }
                Kind::Json => Self::Json(4),
                Kind::Geometry => Self::Geometry(4),
                Kind::Vector => return matches!(self, Self::Vector(_) | Self::Varying(_)),
                Kind::Uuid | Kind::Inet6 => Self::Fixed(16),
                Kind::Inet4 => Self::Fixed(4),
            }
    }
}

pub(super) fn old_temporal_bytes(kind: &Kind) -> Option<usize> {
    let (sizes, digits) = match *kind {
        Kind::Time(digits) => ([3, 4, 4, 5, 5, 5, 6], digits),
        Kind::DateTime(digits) => ([8, 6, 6, 7, 7, 7, 8], digits),
        Kind::Timestamp(digits) => ([4, 5, 5, 6, 6, 7, 7], digits),
        _ => return None,
    };
    sizes.get(usize::from(digits)).copied()
}

/// A captured table as one event described it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TableMap {
    pub(super) name: Arc<TableName>,
    /// `None` if some column has a form that is not decoded.
    pub(super) columns: Option<Vec<Encoding>>,
    /// Whether the last column may be the key that Aliyun RDS gives a table with none, and hides from its users.
    pub(super) may_end_in_row_id: bool,
}

/// Reads the columns, and whether the last is nullable.
fn read_columns(reader: &mut Reader<'_>) -> Option<(Vec<Encoding>, bool)> {
    let count = reader.packed().ok()?;
    let types = reader.take(count).ok()?;
    let mut meta = Reader(reader.packed().and_then(|meta_bytes| reader.take(meta_bytes)).ok()?);
    let columns = types
        .iter()
        .map(|&column_type| Encoding::read(column_type, &mut meta).ok()?)
        .collect::<Option<_>>()?;
    let last = count.checked_sub(1)?;
    Some((columns, reader.0.get(last / 8)? >> (last % 8) & 1 == 1))
}

/// What a table id stands for.
#[derive(Debug)]
pub(super) struct Mapped {
    event: Vec<u8>,
    pub(super) name: Arc<TableName>,
    /// `None` unless the table is captured.
    pub(super) map: Option<Arc<TableMap>>,
}

#[derive(Debug)]
pub(super) struct TableMaps {
    by_id: HashMap<u64, Mapped>,
    is_aliyun: bool,
}

impl TableMaps {
    pub(super) fn new(is_aliyun: bool) -> Self {
        Self { by_id: HashMap::new(), is_aliyun }
    }

    pub(super) fn take(&mut self, event: &[u8], selection: &Selection) -> Result<(), DecodeError> {
        let mut reader = Reader(event);
        let id = reader.le(6)?;
        // Every transaction repeats its tables' maps. After a restart, an id may stand for another table.
        if self.by_id.get(&id).is_some_and(|known| known.event == event) {
            return Ok(());
        }
        reader.take(2)?;
        let mut name = || {
            let name = String::from_utf8_lossy(reader.counted(1)?);
            reader.byte().map(|_| name)
        };
        let name = Arc::new(TableName::new(name()?, name()?));
        let map = selection.captures(&name).then(|| {
            let (columns, is_last_nullable) = read_columns(&mut reader).unzip();
            let may_end_in_row_id = self.is_aliyun && is_last_nullable == Some(false);
            Arc::new(TableMap { name: Arc::clone(&name), columns, may_end_in_row_id })
        });
        self.by_id.insert(id, Mapped { event: event.to_vec(), name, map });
        Ok(())
    }

    /// The table of a row event or a table map.
    pub(super) fn find(&self, event: &[u8]) -> Result<&Mapped, DecodeError> {
        self.by_id.get(&Reader(event).le(6)?).ok_or(DecodeError::Malformed)
    }

    /// Call between transactions.
    pub(super) fn trim(&mut self) {
        if self.by_id.len() > CACHED_MAX {
            self.by_id.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// `d.t (INT, BIT(10), DECIMAL(9,4), TIME(2), VARBINARY(300), CHAR(100), ENUM(..), JSON)`.
    const EVENT: &[u8] = b"\x07\0\0\0\0\0\x01\0\x01d\0\x01t\0\x08\x03\x10\xf6\x13\x0f\xfe\xfe\xf5\
        \x0c\x02\x01\x09\x04\x02\x2c\x01\xee\x90\xf7\x01\x04\xfe";

    fn columns(event: &[u8]) -> Option<Vec<Encoding>> {
        let mut maps = TableMaps::new(false);
        let selection = Selection::new(&["d.*".to_owned()], &[]).ok()?;
        maps.take(event, &selection).ok()?;
        maps.find(event).ok()?.map.as_ref()?.columns.clone()
    }

    #[test]
    fn each_column_takes_its_own_metadata() {
        let wanted = vec![
            Encoding::Int(4),
            Encoding::Bit(10),
            Encoding::Decimal { precision: 9, scale: 4 },
            Encoding::Time(2),
            Encoding::Varying(300),
            Encoding::Fixed(400),
            Encoding::Enum(1),
            Encoding::Json(4),
        ];
        assert_eq!(columns(EVENT), Some(wanted));
    }

    proptest! {
        #[test]
        fn a_damaged_event_never_panics(edits in vec((0..EVENT.len(), any::<u8>()), 0..5), lost in 0..3usize) {
            let mut event = EVENT.to_vec();
            edits.into_iter().for_each(|(index, byte)| event[index] = byte);
            columns(&event[..event.len() - lost * lost]);
        }
    }
}
