//! Ties transactional batches to their transaction. Only its first batch in a partition has to ask the coordinator.

use ordlog_coordinator::transactions::Producer;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::Header;

use super::check::Checked;
use crate::api::Client;
use crate::shard::{Command, ShardId, Target};
use crate::transactions::Enlistment;

const FIRST_VERSION_THAT_ADDS: i16 = 12;
const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;

pub async fn enlist(client: &Client<'_>, id: Option<&str>, checked: &mut Checked) {
    let serials: Vec<_> = checked.commands.iter().map(|command| known_serial(client, command)).collect();
    let unknown: Vec<_> = serials.iter().flatten().copied().filter(|(.., serial)| serial.is_none()).collect();
    let mut asked = None;
    // A request has one transactional id, and so one producer.
    if let Some((&(producer, ..), id)) = unknown.first().zip(id) {
        let partitions =
            unknown.iter().filter(|(sender, ..)| *sender == producer).map(|&(_, target, _)| target).collect();
        let enlistment =
            Enlistment { id: id.to_owned(), producer, partitions, adds: client.version >= FIRST_VERSION_THAT_ADDS };
        asked = Some((
            producer,
            client.node.cluster.enlist(enlistment).await.map_err(|error| as_produce_error(client, error)),
        ));
    }
    let partitions = checked.response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
    let commands = std::mem::take(&mut checked.commands).into_iter().zip(serials);
    for (((shard, command), found), answer) in commands.zip(partitions.filter(|it| it.error_code == 0)) {
        let serial = found.map(|(producer, _, serial)| match (id, serial) {
            (None, _) => Err(ErrorCode::TransactionalIdAuthorizationFailed),
            (_, Some(serial)) => Ok(serial),
            _ => asked
                .filter(|(asker, _)| *asker == producer)
                .map_or(Err(ErrorCode::InvalidProducerIdMapping), |(_, answer)| answer),
        });
        match (command, serial) {
            (Command::Append { to, batch, placement }, Some(Ok(serial))) => {
                checked.commands.push((shard, Command::AppendInTransaction { to, batch, placement, serial }));
            }
            (_, Some(Err(error))) => (answer.error_code, answer.log_append_time_ms) = (error.code(), -1),
            (command, _) => checked.commands.push((shard, command)),
        }
    }
}

/// For a transactional batch: its producer, its partition, and the serial number if the transaction is open there.
fn known_serial(client: &Client, (shard, command): &(ShardId, Command)) -> Option<(Producer, Target, Option<u64>)> {
    let Command::Append { to, batch, .. } = command else { return None };
    let header = Header::parse(batch).ok().filter(Header::is_transactional)?;
    let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
    let open = client.cluster.store.shard(*shard).producers(*to, |_, open| open.by_producer.get(&producer.id).copied());
    Some((producer, (*shard, *to), open.flatten().filter(|open| open.epoch == producer.epoch).map(|open| open.serial)))
}

fn as_produce_error(client: &Client, error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
        ErrorCode::InvalidTxnState if client.version >= FIRST_VERSION_WITH_ABORTABLE => ErrorCode::TransactionAbortable,
        ErrorCode::NotCoordinator | ErrorCode::CoordinatorNotAvailable | ErrorCode::ConcurrentTransactions => {
            client.cluster.store.health.note_refusal();
            // Every producer retries this one.
            ErrorCode::NotEnoughReplicas
        }
        other => other,
    }
}
