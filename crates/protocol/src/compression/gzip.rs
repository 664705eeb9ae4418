use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::{CompressionError, Output, damaged, failed};

pub(super) fn compress(records: &[u8], out: &mut Vec<u8>) -> Result<(), CompressionError> {
    let mut encoder = GzEncoder::new(out, Compression::default());
    encoder.write_all(records).and_then(|()| encoder.try_finish()).map_err(failed)
}

pub(super) fn inflate(input: &[u8], output: &mut Output) -> Result<(), CompressionError> {
    let mut decoder = MultiGzDecoder::new(input);
    loop {
        match decoder.read(output.room(256 << 10)?.1).map_err(damaged)? {
            0 => return Ok(()),
            read => output.filled += read,
        }
    }
}
