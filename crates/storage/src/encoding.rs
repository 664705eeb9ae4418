//! postcard's encoding, with bytes appended in one piece.

use postcard::ser_flavors::Flavor;
use serde::Serialize;

/// Panics if the value's type has no encoding, such as a sequence of unknown length. Its values cannot fail.
pub fn encode_into(mut bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::serialize_with_flavor(value, Appender(&mut bytes)).expect("the value's type can be encoded");
    bytes
}

struct Appender<'a>(&'a mut Vec<u8>);

impl Flavor for Appender<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
