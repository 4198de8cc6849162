//! MariaDB's UUID, INET4 and INET6, which travel as bytes.

use std::net::Ipv4Addr;

use uuid::Uuid;

pub(crate) fn write_uuid(bytes: [u8; 16], out: &mut Vec<u8>) {
    out.extend_from_slice(
        Uuid::from_bytes(bytes).hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes(),
    );
}

pub(crate) fn write_inet4(bytes: [u8; 4], out: &mut Vec<u8>) {
    out.extend_from_slice(Ipv4Addr::from(bytes).to_string().as_bytes());
}

/// Unlike the standard form, MariaDB's shortens even a single zero group, and shows `::a.b.c.d` as such.
pub(crate) fn write_inet6(bytes: [u8; 16], out: &mut Vec<u8>) {
    let groups = std::net::Ipv6Addr::from(bytes).segments();
    let zeros_from = |start: usize| groups[start..].iter().take_while(|&&group| group == 0).count();
    // Of equally long runs the first is shortened, and `max_by_key` returns the last that it meets.
    let start = (0..8).rev().max_by_key(|&start| zeros_from(start)).unwrap_or(0);
    let join = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    let inet4 = Ipv4Addr::new(bytes[12], bytes[13], bytes[14], bytes[15]);
    let text = match (start, zeros_from(start)) {
        (_, 0) => join(&groups),
        (0, 6) => format!("::{inet4}"),
        (0, 5) if groups[5] == 0xffff => format!("::ffff:{inet4}"),
        (start, zeros) => format!("{}::{}", join(&groups[..start]), join(&groups[start + zeros..])),
    };
    out.extend_from_slice(text.as_bytes());
}
