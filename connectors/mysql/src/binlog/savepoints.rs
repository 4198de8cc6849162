//! A transaction's savepoints. The server logs a rollback to one only if it cannot cut the events off itself.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::spool::Mark;

/// A release is not logged, so a transaction may seem to have any number. They go to a file in blocks of so many.
const BLOCK: usize = super::limit(4096, 2);

type Block = Vec<(String, Mark)>;

/// The oldest comes first. A name that was set again is there twice.
#[derive(Debug, Default)]
pub(super) struct Savepoints {
    /// The older ones, and where each of their blocks ends.
    file: Option<File>,
    ends: Vec<u64>,
    newer: Block,
}

impl Savepoints {
    pub(super) fn set(&mut self, name: String, mark: Mark, folder: &Path) -> io::Result<()> {
        self.newer.pop_if(|(last, _)| *last == name);
        if self.newer.len() >= BLOCK {
            let start = self.start_of(self.ends.len());
            let bytes = rmp_serde::to_vec(&self.newer).map_err(io::Error::other)?;
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(folder)?),
            };
            file.write_all_at(&bytes, start)?;
            self.ends.push(start + bytes.len() as u64);
            self.newer.clear();
        }
        self.newer.push((name, mark));
        Ok(())
    }

    /// The mark of the savepoint that the server went back to, unless the name could mean another.
    pub(super) fn roll_back_to(&mut self, name: &str) -> io::Result<Option<Mark>> {
        while self.newer.last().is_none_or(|(known, _)| !may_be_same(known, name)) {
            if self.newer.pop().is_none() {
                let Some(last) = self.ends.len().checked_sub(1) else { return Ok(None) };
                self.newer = self.block(last)?;
                self.ends.pop();
            }
        }
        let (newest, mark) = self.newer.last().expect("one has matched");
        let has_rival =
            |block: &Block| block.iter().any(|(older, _)| older != newest && may_be_same(older, name));
        if !newest.eq_ignore_ascii_case(name) {
            for block in (0..self.ends.len()).map(|number| self.block(number)).chain([Ok(self.newer.clone())])
            {
                if has_rival(&block?) {
                    return Ok(None);
                }
            }
        }
        Ok(Some(*mark))
    }

    fn start_of(&self, block: usize) -> u64 {
        self.ends[..block].last().copied().unwrap_or(0)
    }

    fn block(&self, number: usize) -> io::Result<Block> {
        let mut bytes = vec![0; (self.ends[number] - self.start_of(number)) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, self.start_of(number)))?;
        rmp_serde::from_slice(&bytes).map_err(io::Error::other)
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
        names.iter().for_each(|&name| {
            savepoints.set(name.to_owned(), Mark::default(), &std::env::temp_dir()).unwrap()
        });
        assert!(savepoints.newer.len() <= BLOCK);
        savepoints.roll_back_to(name).unwrap().map(|_| savepoints.ends.len() * BLOCK + savepoints.newer.len())
    }

    #[test]
    fn a_name_is_matched_only_where_the_server_can_have_meant_no_other() {
        assert_eq!(left(&["a", "b", "A", "c"], "a"), Some(3));
        assert_eq!(left(&["été", "hiver"], "ETE"), Some(1));
        assert_eq!(left(&["一", "二"], "二"), Some(2));
        assert_eq!(left(&["e", "é"], "e"), None);
        assert_eq!(left(&["a"], "b"), None);
    }

    #[test]
    fn any_number_of_them_can_be_gone_back_to() {
        let names = Vec::from_iter((0..3 * BLOCK).map(|number| format!("s{number}")));
        let names = Vec::from_iter(["e"].into_iter().chain(names.iter().map(String::as_str)).chain(["é"]));
        for index in [1, BLOCK - 1, BLOCK, 3 * BLOCK] {
            assert_eq!(left(&names, names[index]), Some(index + 1));
        }
        assert_eq!(left(&names, "E"), None);
    }
}
