use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use ordlog_protocol::compression::*;

fn compressed(codec: Codec, input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    compress(codec, input, &mut out).unwrap();
    out
}

fn text(bytes: usize) -> Vec<u8> {
    (0..).flat_map(|n: u32| format!("event {n};").into_bytes()).take(bytes).collect()
}

#[test]
fn every_codec_stops_exactly_at_the_limit() {
    for input in [text(300_000), vec![0; 3 << 20]] {
        for codec in &Codec::ALL[1..] {
            let (packed, mut inflater) = (compressed(*codec, &input), Inflater::default());
            for limit in [10, input.len() - 1] {
                assert_eq!(inflater.inflate(*codec, &packed, limit), Err(CompressionError::TooLarge { limit }));
            }
            assert!(inflater.inflate(*codec, &packed, input.len()).unwrap() == input, "{codec:?}");
        }
    }
}

#[test]
fn snappy_that_claims_four_gibibytes_is_refused() {
    let claim = [0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0];
    assert_eq!(Inflater::default().inflate(Codec::Snappy, &claim, 99), Err(CompressionError::TooLarge { limit: 99 }));
}

#[test]
fn snappy_is_read_in_xerial_chunks() {
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for part in [b"one ", b"two."] {
        let block = compressed(Codec::Snappy, part);
        framed.extend((block.len() as u32).to_be_bytes());
        framed.extend(block);
    }
    assert_eq!(Inflater::default().inflate(Codec::Snappy, &framed, 99).unwrap(), b"one two.");
}

#[test]
fn lz4_is_read_with_every_frame_option() {
    let input = text(200_000);
    for options in 0..16 {
        let layout = FrameInfo::new()
            .block_size(BlockSize::Max64KB)
            .block_mode(if options & 1 == 0 { BlockMode::Independent } else { BlockMode::Linked })
            .block_checksums(options & 2 != 0)
            .content_checksum(options & 4 != 0)
            .content_size((options & 8 != 0).then_some(input.len() as u64));
        let mut encoder = FrameEncoder::with_frame_info(layout, Vec::new());
        encoder.write_all(&input).unwrap();
        let frame = encoder.finish().unwrap();
        assert!(Inflater::default().inflate(Codec::Lz4, &frame, 1 << 20).unwrap() == input, "{options}");
    }
}

#[test]
fn a_few_bytes_cannot_claim_all_the_room() {
    let snappy = b"\xff\xff\xff\x1f\0a".as_slice();
    // The library says of this frame that its output is too small, whatever the size.
    let zstd = b"\x28\xb5\x2f\xfd\x60\x10\0e\x01\0\x14\x02\x8e\x04\0\0\0\x06key\xe0\x03value\x20\x04\x08\
        name\x0a\0\x01\x0c\0\x03\x02\x01\x01\0\x02\0t\xff\xff\xff\xff\xff\xff\xff\x02\x23\x98\xe7Pe\x09";
    for (codec, input) in [(Codec::Snappy, snappy), (Codec::Zstd, zstd)] {
        let refusal = Inflater::default().inflate(codec, input, 100 << 20).unwrap_err().to_string();
        assert!(refusal.ends_with("claims more than it can hold"), "{refusal}");
    }
}
