use std::sync::Arc;
use std::time::Duration;

use ordlog_protocol::ErrorCode;

use crate::TopicPartition;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("no broker answered: tried {}", tried.join(", "))]
    Unreachable { tried: Vec<String> },
    #[error("the cluster answered, but not at the addresses that it advertises: tried {}", tried.join(", "))]
    Misadvertised { tried: Vec<String> },
    #[error("the connection to {address} failed: {cause}")]
    Connection { address: Arc<str>, cause: String },
    #[error("{address} does not speak Kafka's protocol as this client does: {cause}")]
    Protocol { address: Arc<str>, cause: String },
    /// One side refused the other's.
    #[error("TLS with {address} failed for a certificate: {cause}")]
    Certificate { address: Arc<str>, cause: String },
    #[error("authentication with {address} failed: {cause}")]
    Authentication { address: Arc<str>, cause: String },
    /// The broker refused a request about `subject`.
    #[error("{subject}: {} ({code})", message.as_deref().unwrap_or(explain(*code)))]
    Broker { subject: String, code: ErrorCode, message: Option<String> },
    #[error("gave up after {waited:.1?}: {last}")]
    TimedOut { waited: Duration, last: Box<Error> },
    #[error("the producer's buffer stayed full: the brokers are not keeping up")]
    BufferFull,
    #[error("this key is sent faster than key.rate.limit allows")]
    KeyRateLimit,
    #[error("the record waited in the producer's buffer: the brokers are not keeping up")]
    Backlog,
    #[error("the record takes {size} bytes, and max.request.size allows {limit}")]
    RecordTooLarge { size: usize, limit: usize },
    #[error("an earlier record of this key failed: send that one again after Producer::resume")]
    KeyStopped,
    #[error("{partition} does not exist: the topic has {count} partitions")]
    NoSuchPartition { partition: TopicPartition, count: i32 },
    #[error("the record cannot be encoded: {0}")]
    Encode(String),
    #[error("{partition}, offset {offset}: the {part} cannot be decoded: {cause}")]
    Decode { partition: TopicPartition, offset: i64, part: &'static str, cause: String },
    #[error("{partition}, offset {offset}: {cause}; seek past it to go on")]
    Corrupt { partition: TopicPartition, offset: i64, cause: String },
    #[error(
        "{partition}: offsets {offset} to {} were deleted before they were read; seek to {first_kept}, or set \
         skip.lost.records=true", first_kept - 1
    )]
    RecordsLost { partition: TopicPartition, offset: i64, first_kept: i64 },
    #[error("{partition}: offset {offset} is past the end of the log; seek to an offset that exists")]
    PastEnd { partition: TopicPartition, offset: i64 },
    #[error("{partition}: the log was cut back to offset {end} after it was read up to {offset}; seek to {end}")]
    Truncated { partition: TopicPartition, offset: i64, end: i64 },
    #[error("{0} has no committed offset, and auto.offset.reset is none")]
    NoOffset(TopicPartition),
    #[error("{0} is not assigned to this consumer")]
    NotAssigned(TopicPartition),
    #[error("{partition}: too many records are unfinished, from offset {offset} on; call Consumer::finish for each")]
    Unfinished { partition: TopicPartition, offset: i64 },
    #[error(
        "the group gave this consumer's partitions to others before the commit, so their records will be read again"
    )]
    PartitionsLost,
    #[error("the record's transaction was aborted")]
    Aborted,
    #[error("the commit was cancelled before its answer: call TransactionalProducer::resolve")]
    CommitCancelled,
    #[error("a transaction that consumed records may or may not have committed: a new consumer will find out")]
    ConsumedInDoubt,
    #[error("the client is closed")]
    Closed,
    #[error(transparent)]
    Send(#[from] SendError),
}

impl Error {
    /// The broker's code, if the cause is a refusal.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Broker { code, .. } => Some(*code),
            Self::TimedOut { last, .. } => last.code(),
            Self::Send(error) => error.cause().code(),
            _ => None,
        }
    }

    /// Whether the same request may succeed later. The client retries these by itself until its time is up.
    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Connection { .. } => true,
            Self::Broker { code, .. } => {
                code.is_retriable() || matches!(code, ErrorCode::BrokerNotAvailable | ErrorCode::ConcurrentTransactions)
            }
            _ => false,
        }
    }

    pub(crate) fn refused(subject: impl ToString, code: ErrorCode) -> Self {
        Self::Broker { subject: subject.to_string(), code, message: None }
    }

    pub(crate) fn after(self, waited: Duration) -> Self {
        Self::TimedOut { waited, last: Box::new(self) }
    }
}

/// Turns a reply's error code into a result.
pub(crate) fn check(code: i16, subject: impl ToString) -> Result<()> {
    check_explained(code, None::<&str>, subject)
}

pub(crate) fn check_explained(code: i16, message: Option<impl ToString>, subject: impl ToString) -> Result<()> {
    let Some(code) = ErrorCode::try_from_code(code) else { return Ok(()) };
    let message = message.map(|message| message.to_string()).filter(|message| !message.is_empty());
    Err(Error::Broker { subject: subject.to_string(), code, message })
}

fn explain(code: ErrorCode) -> &'static str {
    use ErrorCode::*;
    match code {
        UnknownTopicOrPartition | UnknownTopicId | GroupIdNotFound | ResourceNotFound => "it does not exist",
        InvalidTopicException => "a topic's name is 1 to 249 letters, digits, dots, dashes and underscores",
        LeaderNotAvailable | NotLeaderOrFollower => "it has no leader at the moment",
        MessageTooLarge | RecordListTooLarge => "the record is larger than the topic's max.message.bytes",
        NotEnoughReplicas | NotEnoughReplicasAfterAppend => "fewer replicas are in sync than min.insync.replicas",
        InconsistentGroupProtocol => "its members offer other assignors: match their partition.assignment.strategy",
        InvalidSessionTimeout => "session.timeout.ms is outside the range that the broker allows",
        UnsupportedAssignor => "the broker does not have the assignor in group.remote.assignor",
        UnreleasedInstanceId => "another consumer is running with the same group.instance.id",
        InvalidTransactionTimeout => "transaction.timeout.ms is outside the range that the broker allows",
        FencedInstanceId => "another consumer has joined with the same group.instance.id",
        UnknownMemberId | IllegalGeneration => "only its current members may commit while it has any",
        NonEmptyGroup => "it still has members: stop them first",
        TopicAuthorizationFailed => "no ACL allows this user that on the topic",
        GroupAuthorizationFailed => "no ACL allows this user that on the group",
        TransactionalIdAuthorizationFailed => "no ACL allows this user the transactional id",
        ClusterAuthorizationFailed => "no ACL allows this user that",
        PolicyViolation => "the broker has reached one of its limits, which its log names",
        _ => "the broker refused the request",
    }
}

/// What became of a record that was not acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It is not in the log, so sending it again makes no duplicate.
    NotWritten,
    /// It may be in the log.
    Unknown,
}

/// Why a record was not acknowledged, and whether it may have been written all the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SendError(Arc<Failure>);

#[derive(Debug, PartialEq, Eq)]
struct Failure {
    topic: Arc<str>,
    partition: Option<i32>,
    outcome: Outcome,
    cause: Error,
}

impl SendError {
    pub(crate) fn new(topic: &Arc<str>, partition: Option<i32>, outcome: Outcome, cause: Error) -> Self {
        Self(Arc::new(Failure { topic: topic.clone(), partition, outcome, cause }))
    }

    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// `None` if the record failed before it was given a partition.
    pub fn partition(&self) -> Option<i32> {
        self.0.partition
    }

    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    pub fn cause(&self) -> &Error {
        &self.0.cause
    }
}

impl std::fmt::Display for SendError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let outcome = match self.outcome() {
            Outcome::NotWritten => "not written",
            Outcome::Unknown => "possibly written",
        };
        let partition = self.partition().map(|partition| format!("[{partition}]")).unwrap_or_default();
        write!(out, "{outcome} to {}{partition}: {}", self.topic(), self.cause())
    }
}

impl std::error::Error for SendError {}
