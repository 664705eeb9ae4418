//! Varints: zigzag inside records, and unsigned in the lengths of flexible messages.

#[inline(always)]
pub(crate) fn read(input: &mut &[u8]) -> Option<i64> {
    // Nearly every length and delta fits two bytes.
    let (raw, rest) = match *input {
        [low, rest @ ..] if *low < 0x80 => (u64::from(*low), rest),
        [low, high, rest @ ..] if *high < 0x80 => (u64::from(*low & 0x7f) | u64::from(*high) << 7, rest),
        long => read_long(long)?,
    };
    *input = rest;
    Some((raw >> 1) as i64 ^ -((raw & 1) as i64))
}

fn read_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut raw = 0;
    for (position, byte) in input.iter().take(10).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * position);
        if *byte < 0x80 {
            return Some((raw, &input[position + 1..]));
        }
    }
    None
}

#[inline(always)]
pub(crate) fn write(out: &mut Vec<u8>, value: i64) {
    write_unsigned(out, zigzag(value));
}

#[inline(always)]
pub fn write_unsigned(out: &mut Vec<u8>, mut raw: u64) {
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

#[inline(always)]
pub(crate) fn size(value: i64) -> usize {
    ((zigzag(value) | 1).ilog2() / 7 + 1) as usize
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
