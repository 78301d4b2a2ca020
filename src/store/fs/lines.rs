//! Files of one record a line, which a crash may have torn.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

const BLOCK: u64 = 32 << 10;

pub fn for_appending() -> OpenOptions {
    let mut options = File::options();
    options.read(true).append(true).mode(0o600);
    options
}

/// Appends whole lines, first closing any fragment so that nothing is glued to it.
pub fn append(file: &File, lines: Vec<u8>) -> io::Result<()> {
    append_after(file, 0, &lines).map(drop)
}

/// The same, where a whole line is known to end at `whole`. Gives the file's new length.
pub fn append_after(mut file: &File, whole: u64, lines: &[u8]) -> io::Result<u64> {
    let (length, mut last) = (file.seek(SeekFrom::End(0))?, [b'\n']);
    if length != whole && length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    let lines = if last == [b'\n'] { Cow::from(lines) } else { [b"\n", lines].concat().into() };
    file.write_all(&lines).map(|()| length + lines.len() as u64)
}

/// A line without white space, or the NULs that a power cut can leave before it.
pub fn trim(line: &[u8]) -> &[u8] {
    line[memchr::memrchr(0, line).map_or(0, |at| at + 1)..].trim_ascii()
}

/// The lines of a file from last to first, each with the offset where it begins.
pub struct Backwards<'a> {
    file: &'a File,
    /// The offset of `buffer` in the file.
    start: u64,
    buffer: Vec<u8>,
}

impl<'a> Backwards<'a> {
    pub fn from_end(file: &'a File) -> io::Result<Self> {
        Self::before(file, u64::MAX)
    }

    pub fn before(file: &'a File, offset: u64) -> io::Result<Self> {
        Ok(Self { file, start: offset.min(file.metadata()?.len()), buffer: Vec::new() })
    }

    fn read_more(&mut self) -> io::Result<()> {
        let count = self.start.min(BLOCK.max(self.buffer.len() as u64));
        self.start -= count;
        let mut block = vec![0; count as usize];
        self.file.read_exact_at(&mut block, self.start)?;
        block.append(&mut self.buffer);
        self.buffer = block;
        Ok(())
    }
}

impl Iterator for Backwards<'_> {
    type Item = io::Result<(u64, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.start > 0 || !self.buffer.is_empty() {
            let begin = match memchr::memrchr(b'\n', &self.buffer) {
                Some(newline) => newline + 1,
                None if self.start == 0 => 0,
                None => match self.read_more() {
                    Ok(()) => continue,
                    Err(error) => {
                        (self.start, self.buffer) = (0, Vec::new());
                        return Some(Err(error));
                    }
                },
            };
            let line = trim(&self.buffer[begin..]).to_vec();
            self.buffer.truncate(begin.saturating_sub(1));
            if !line.is_empty() {
                return Some(Ok((self.start + begin as u64, line)));
            }
        }
        None
    }
}
