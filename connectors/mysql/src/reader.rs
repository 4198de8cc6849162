//! Reads the fields of a binlog event, never past its end.

/// Why bytes from the server could not be read as what they should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DecodeError {
    Malformed,
    /// Bytes that are not text in their character set.
    NotText,
    /// A key value that reads the same as another.
    AmbiguousKey,
    /// An ENUM or SET label that the catalog cannot show, and that has not been found in a row.
    UnknownLabel,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..count).ok_or(DecodeError::Malformed)
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8, DecodeError> {
        self.0.split_off_first().copied().ok_or(DecodeError::Malformed)
    }

    /// A little-endian number of at most eight bytes.
    #[inline]
    pub(crate) fn le(&mut self, count: usize) -> Result<u64, DecodeError> {
        let word = self.word(count)?;
        Ok(u64::from_le_bytes(word) & u64::MAX.unbounded_shr(64 - 8 * count as u32))
    }

    /// A big-endian number of at most eight bytes.
    #[inline]
    pub(crate) fn be(&mut self, count: usize) -> Result<u64, DecodeError> {
        let word = self.word(count)?;
        Ok(u64::from_be_bytes(word).unbounded_shr(64 - 8 * count as u32))
    }

    /// Takes `count` bytes, and gives eight that begin with them, since one load is faster than a loop.
    #[inline]
    fn word(&mut self, count: usize) -> Result<[u8; 8], DecodeError> {
        let whole = self.0.first_chunk().copied();
        let taken = self.take(Some(count).filter(|&count| count <= 8).ok_or(DecodeError::Malformed)?)?;
        Ok(whole.unwrap_or_else(|| std::array::from_fn(|index| taken.get(index).copied().unwrap_or(0))))
    }

    /// Bytes that follow their little-endian length.
    #[inline]
    pub(crate) fn counted(&mut self, length_bytes: usize) -> Result<&'a [u8], DecodeError> {
        let length = self.le(length_bytes)?;
        self.take(usize::try_from(length).map_err(|_| DecodeError::Malformed)?)
    }

    /// The protocol's length-encoded integer.
    pub(crate) fn packed(&mut self) -> Result<usize, DecodeError> {
        let number = match self.byte()? {
            small @ ..=250 => small.into(),
            252 => self.le(2)?,
            253 => self.le(3)?,
            254 => self.le(8)?,
            _ => return Err(DecodeError::Malformed),
        };
        usize::try_from(number).map_err(|_| DecodeError::Malformed)
    }
}
