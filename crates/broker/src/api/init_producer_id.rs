//! From version 3, a producer may name the id and epoch that it has, so that it is not fenced by its own retry.

use ordlog_coordinator::transactions::{Action, Producer};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Client, transactions};
use crate::census::Counted;

pub async fn handle(client: &Client<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let outcome = init(client, &request).await;
    let Producer { id, epoch } = outcome.unwrap_or(Producer { id: -1, epoch: -1 });
    InitProducerIdResponse::default()
        .with_error_code(transactions::code(&outcome, client.version >= 4))
        .with_producer_id(id.into())
        .with_producer_epoch(epoch)
}

async fn init(client: &Client<'_>, request: &InitProducerIdRequest) -> Result<Producer, ErrorCode> {
    let (cluster, timeout_ms) = (&client.node.cluster, request.transaction_timeout_ms);
    let new_id = async || cluster.new_producer_id().await.map_err(|_| ErrorCode::CoordinatorLoadInProgress);
    let claimed = match (*request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::InvalidRequest),
        (id, epoch) => Some(Producer { id, epoch }),
    };
    // As in Kafka, a producer without a transactional id gets a new id even if it names its old one.
    let Some(id) = &request.transactional_id else { return Ok(Producer { id: new_id().await?, epoch: 0 }) };
    let shard = cluster.store.shard(cluster.coordinate(id)?);
    let is_known = || shard.transactions(|all| all.get(id).is_some());
    cluster.census.admit(Counted::TransactionalIds, is_known).map_err(|refusal| refusal.code)?;
    if !(1..=cluster.settings.transaction_max_timeout_ms).contains(&timeout_ms) {
        return Err(ErrorCode::InvalidTransactionTimeout);
    }
    let given = cluster.step(id, Action::Init { timeout_ms, claimed, spare_id: new_id().await? }).await?;
    Ok(Producer { id: given.first, epoch: given.epoch })
}
