//! What indexes and fields are called.

use std::collections::BTreeSet;

use plimsoll_engine::{Result, Table, TableName};
use plimsoll_kit::sink::refusal;
use plimsoll_kit::{ORIGIN_COLUMN, Place};
use sha2::{Digest, Sha256};

/// The field that says which job wrote a document, in which copy of its table and in which shape.
pub(crate) const MARK_FIELD: &str = "_plimsoll";

const INDEX_MAX_BYTES: usize = 255;
/// The fields that one of the two products keeps for itself.
const METADATA: &str = "_all _data_stream_timestamp _doc_count _feature _field_names _id _ignored _ignored_source _index \
    _index_mode _inference_fields _nested_path _parent _primary_term _recovery_source _routing _seq_no _size _source _tier \
    _tombstone _ts_routing_hash _tsid _type _uid _version";

/// `name` as an index may have it. Names that become one are refused later, since an index knows its owners.
pub(crate) fn legal(name: &str) -> String {
    let is_forbidden =
        |char: char| char.is_control() || char.is_whitespace() || "\\/*?\"<>|,#:".contains(char);
    let name = name.to_lowercase().replace(is_forbidden, "_");
    if name.is_empty() || name.starts_with(['-', '_', '+', '.']) { format!("x{name}") } else { name }
}

/// The index to which a route leads.
pub(crate) fn index(place: &Place, table: &TableName, state_index: &str) -> Result<String> {
    let name = legal(&place.to_string());
    let why = match name.len() {
        _ if name == state_index => "jobs keep their records there",
        0..=INDEX_MAX_BYTES => return Ok(name),
        _ => "that name is longer than 255 bytes",
    };
    Err(refusal(format!("{table} cannot go to the index {name}: {why}"))
        .with_parking_of(table, "give it a route to another"))
}

/// The field of each column. It has the column's name wherever a document can.
pub(crate) fn fields(table: &Table) -> Result<Vec<String>> {
    let names = BTreeSet::from_iter(table.columns.iter().map(|column| &*column.name));
    let is_taken = |name: &str| METADATA.split(' ').chain([MARK_FIELD, ORIGIN_COLUMN]).any(|own| own == name);
    let field = |name: &str| {
        // The server takes a name with dots for a path through objects.
        let mut parents = name.match_indices('.').map(|(end, _)| &name[..end]);
        let is_path = !parents.any(|parent| names.contains(parent) || is_taken(parent))
            && name.split('.').all(|part| !part.trim().is_empty());
        match name {
            _ if is_taken(name) => name.replacen('_', "%5F", 1),
            _ if is_path => name.to_owned(),
            _ => name.replace('.', "%2E"),
        }
    };
    let fields = Vec::from_iter(table.columns.iter().map(|column| field(&column.name)));
    let mut seen = BTreeSet::new();
    if let Some(twice) = fields.iter().find(|field| !seen.insert(*field)) {
        let cause = format!("two columns of {} would share the field {twice:?}", table.name);
        return Err(refusal(cause).with_parking_of(&table.name, "rename or exclude one"));
    }
    Ok(fields)
}

/// The SHA-256 of `text`, in hexadecimal.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::{Column, UniqueIndex};

    use super::*;

    fn fields_of(names: &[&str]) -> Result<Vec<String>> {
        let columns = names.iter().map(|name| Column::new(*name, "int", true)).collect();
        fields(&Table::new(TableName::new("d", "t"), columns, UniqueIndex::new("PRIMARY", vec![0])))
    }

    #[test]
    fn only_names_that_no_document_can_have_are_escaped() {
        let found = fields_of(&["a", "a.b", "c.d", "e.", "_id", "_id.x", "_own", "_origin"]).unwrap();
        assert_eq!(found, ["a", "a%2Eb", "c.d", "e%2E", "%5Fid", "_id%2Ex", "_own", "%5Forigin"]);
        assert!(fields_of(&["_id", "%5Fid"]).unwrap_err().cause().contains("would share the field"));
    }

    #[test]
    fn an_index_name_is_never_a_pattern_or_an_endpoint() {
        assert_eq!(
            ["Shop.É t", "_all", "a,b*", "<a{now}>"].map(legal),
            ["shop.é_t", "x_all", "a_b_", "x_a{now}_"]
        );
    }
}
