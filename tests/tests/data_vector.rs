//! VECTOR, which MySQL has from version 9.

use plimsoll_tests::round_trip::{database, fill, round_trip};

#[test]
fn a_vector_is_its_bytes() {
    let vector = |length: usize| format!("STRING_TO_VECTOR('[{}0]')", "-1.5e30,".repeat(length - 1));
    let columns = [
        ("VECTOR(3)", vec!["STRING_TO_VECTOR('[0.5,-2,300]')".to_owned(), vector(1), vector(3)]),
        ("VARCHAR(9) CHARSET latin1", vec!["'é'".to_owned()]),
        ("VECTOR", vec![vector(64), vector(2048)]),
        ("VECTOR(16383)", vec![vector(16383)]),
    ];
    let mut connection = database("vectors");
    fill(&mut connection, "t", &columns.map(|(kind, values)| (kind.to_owned(), values)));
    let log = round_trip(&mut connection, "vectors");
    assert_eq!(log.tables["vectors.t"]["[1000000]"]["c0"], "AAAAPwAAAMAAAJZD");
}
