use ordlog_protocol::batch::{BatchBuilder, Producer};
use proptest::prelude::*;

use super::*;
use crate::TopicPartition;
use crate::consumer::Records;

const CONTROL: u16 = 1 << 5;

#[derive(Debug, Clone, Copy)]
enum Step {
    /// A batch of which compaction has kept the records whose bit is set. Producer 0 uses no transactions.
    Write {
        producer: i64,
        count: u8,
        kept: u8,
        codec: Codec,
    },
    End {
        producer: i64,
        commit: bool,
    },
}

#[derive(Default)]
struct Log {
    bytes: Vec<u8>,
    end: i64,
    aborted: Vec<(i64, i64)>,
    visible: Vec<i64>,
    open: std::collections::BTreeMap<i64, (i64, Vec<i64>)>,
}

impl Log {
    fn append(&mut self, builder: BatchBuilder, id: i64, kept: u8, codec: Codec, flags: u16) -> Vec<i64> {
        let whole =
            builder.finish(Codec::None, Producer { id, epoch: 0, base_sequence: 0, transactional: id > 0 }).unwrap();
        let whole = Batch::parse(&whole).unwrap();
        let records: Vec<_> =
            batch::Records::new(whole.payload()).flatten().filter(|it| kept >> it.offset_delta & 1 == 1).collect();
        let attributes = whole.header.attributes | flags;
        let header = Header { base_offset: self.end, attributes, record_count: records.len() as i32, ..whole.header };
        self.bytes.extend(
            batch::rewrite(header, codec, &records.iter().map(|it| it.encoded).collect::<Vec<_>>().concat()).unwrap(),
        );
        self.end = header.next_offset();
        records.iter().map(|record| header.base_offset + i64::from(record.offset_delta)).collect()
    }

    fn apply(&mut self, step: Step) {
        let (mut builder, start) = (BatchBuilder::with_capacity(0), self.end);
        match step {
            Step::Write { producer, count, kept, codec } => {
                (start..start + i64::from(count))
                    .for_each(|offset| builder.push(offset, None, Some(&offset.to_be_bytes())));
                let offsets = self.append(builder, producer, kept, codec, 0);
                if producer == 0 {
                    &mut self.visible
                } else {
                    &mut self.open.entry(producer).or_insert((start, Vec::new())).1
                }
                .extend(offsets);
            }
            Step::End { producer, commit } => {
                let Some((first, offsets)) = self.open.remove(&producer) else { return };
                builder.push(0, Some(&[0, 0, 0, commit.into()]), Some(&[0; 6]));
                self.append(builder, producer, 1, Codec::None, CONTROL);
                if commit { self.visible.extend(offsets) } else { self.aborted.push((first, producer)) }
            }
        }
    }
}

fn any_log() -> impl Strategy<Value = Log> {
    let write = (0..3_i64, 1..8_u8, any::<u8>(), prop::sample::select(&Codec::ALL[..]));
    let step = prop_oneof![
        write.prop_map(|(producer, count, kept, codec)| Step::Write { producer, count, kept, codec }),
        (1..3_i64, any::<bool>()).prop_map(|(producer, commit)| Step::End { producer, commit }),
    ];
    prop::collection::vec(step, 0..20).prop_map(|steps| {
        let mut log = Log::default();
        log.apply(Step::Write { producer: 0, count: 1, kept: 1, codec: Codec::None });
        steps
            .into_iter()
            .chain([1, 2].map(|producer| Step::End { producer, commit: true }))
            .for_each(|step| log.apply(step));
        log.visible.sort();
        log
    })
}

impl std::fmt::Debug for Log {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:?} of {} visible, {:?} aborted", self.visible, self.end, self.aborted)
    }
}

/// The offsets handed out before any error, and the safe point once they are finished.
fn read(bytes: Vec<u8>, aborted: Vec<(i64, i64)>, from: i64, poll_size: usize) -> (Vec<i64>, i64) {
    let config = Config::default().max_poll_records(poll_size).group_id(Some("group".into()));
    let tenure = Arc::new(Tenure { id: TopicPartition::new("topic", 0), progress: Default::default() });
    tenure.progress.lock().position = Some(Cursor { offset: from, epoch: -1 });
    let (mut fetched, mut offsets) = (Fetched::new(bytes.into(), aborted).ok().flatten(), Vec::new());
    while let Some((current, _)) = fetched.as_mut().filter(|(fetched, _)| !fetched.is_drained()) {
        let (pool, inflater) = (&Pool::default(), &mut Inflater::default());
        let mut out = Collector { config: &config, pool, inflater, index: Index::default(), inflated_bytes: 0 };
        if current.drain(&tenure, &mut tenure.progress.lock(), &mut out).is_err() {
            fetched = None;
        }
        let records = Records::<(), i64>::new(out.index);
        assert!(records.len() <= poll_size);
        for record in &records {
            assert_eq!(tenure.progress.lock().safe_point().unwrap().offset, record.offset());
            assert_eq!((record.value().unwrap(), record.raw_key()), (record.timestamp(), None));
            offsets.push(record.value().unwrap());
            record.finish();
        }
    }
    let point = tenure.progress.lock().safe_point();
    (offsets, point.unwrap().offset)
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn only_committed_records_show_and_the_position_passes_the_rest(log in any_log(), from: prop::sample::Index, poll_size in 1..9_usize) {
        let from = from.index(log.end as usize) as i64;
        let expected: Vec<_> = log.visible.iter().copied().filter(|&offset| offset >= from).collect();
        prop_assert_eq!(read(log.bytes, log.aborted, from, poll_size), (expected, log.end));
    }

    #[test]
    fn a_cut_or_damaged_fetch_never_invents_a_record(log in any_log(), at: prop::sample::Index, flip: Option<u8>) {
        let (mut bytes, at) = (log.bytes.clone(), at.index(log.bytes.len()));
        match flip {
            Some(bits) => bytes[at] ^= bits,
            None => bytes.truncate(at),
        }
        // Base offsets lie outside the checksum, and the values are compared instead.
        let (values, _) = read(bytes, Vec::new(), 0, 5);
        let (all, _) = read(log.bytes, Vec::new(), 0, 5);
        prop_assert!(values.is_sorted() && values.iter().all(|value| all.contains(value)));
        prop_assert!(flip.is_some() || all.starts_with(&values));
    }
}
