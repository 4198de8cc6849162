//! A transaction's savepoints. The server logs a rollback to one only if it cannot cut the events off itself.

use super::spool::Mark;

/// The oldest comes first. A name that was set again is there twice.
#[derive(Debug, Default)]
pub(super) struct Savepoints(Vec<(String, Mark)>);

impl Savepoints {
    pub(super) fn set(&mut self, name: String, mark: Mark) {
        self.0.pop_if(|(last, _)| *last == name);
        self.0.push((name, mark));
    }

    /// The mark of the savepoint that the server went back to, unless that is in doubt.
    pub(super) fn roll_back_to(&mut self, name: &str) -> Option<Mark> {
        let mut candidates =
            self.0.iter().enumerate().rev().filter(|(_, (known, _))| may_be_same(known, name));
        let (place, (newest, mark)) = candidates.next()?;
        let is_sure = newest.eq_ignore_ascii_case(name) || candidates.all(|(_, (older, _))| older == newest);
        let mark = is_sure.then_some(*mark)?;
        self.0.truncate(place + 1);
        Some(mark)
    }
}

/// The server compares these names letter by letter, without regard to case or accents.
fn may_be_same(left: &str, right: &str) -> bool {
    let (mut left, mut right) = (left.trim_end_matches(' ').chars(), right.trim_end_matches(' ').chars());
    loop {
        match (left.next(), right.next()) {
            (None, None) => return true,
            (Some(a), Some(b)) if !a.is_ascii() || !b.is_ascii() || a.eq_ignore_ascii_case(&b) => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many savepoints are left after the rollback.
    fn left(names: &[&str], name: &str) -> Option<usize> {
        let mut savepoints = Savepoints::default();
        names.iter().for_each(|&name| savepoints.set(name.to_owned(), Mark::default()));
        savepoints.roll_back_to(name).map(|_| savepoints.0.len())
    }

    #[test]
    fn a_name_is_matched_only_where_the_server_can_have_meant_no_other() {
        assert_eq!(left(&["a", "b", "A", "c"], "a"), Some(3));
        assert_eq!(left(&["été", "hiver"], "ETE"), Some(1));
        assert_eq!(left(&["一", "二"], "二"), Some(2));
        assert_eq!(left(&["e", "é"], "e"), None);
        assert_eq!(left(&["a"], "b"), None);
    }
}
