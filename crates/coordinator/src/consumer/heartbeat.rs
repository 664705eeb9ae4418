//! ConsumerGroupHeartbeat, versions 0 and 1. A null field means that it has not changed.

use ordlog_protocol::extension::Cause;
use ordlog_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use ordlog_protocol::messages::{ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response};
use ordlog_protocol::{ErrorCode, StrBytes};

use super::state::{AWAY_EPOCH, JOINING_EPOCH, LEAVING_EPOCH, Partitions, Profile, Progress, by_topic};
use super::target::ASSIGNORS;
use super::{ConsumerGroup, Refusal};
use crate::group::{Context, new_id};
use crate::record::fits;
use crate::{Caller, Topics, copy};

const MOST_SUBSCRIPTION_BYTES: usize = 1 << 20;

/// A member hears of a freed partition only in a reply, so one that waits for something is asked back this soon.
const HURRIED_INTERVAL_MS: i64 = 20;
/// Short intervals stretch so that a group sends no more heartbeats a millisecond than about this.
const MOST_HEARTBEATS_PER_MS: usize = 4;
/// They also stretch to this fraction of the wait so far, as when a member is slow to revoke.
const WAIT_PER_MS_OF_INTERVAL: i64 = 100;

/// How often a member that has all its partitions is asked back. That is how long those of a leaver can lie idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Ordinary,
    /// For a client whose heartbeats are known to be cheap.
    Prompt,
}

pub fn refusal(Refusal { error, message }: Refusal) -> Response {
    Response::default().with_error_code(error.code()).with_error_message(message.map(StrBytes::from_string))
}

/// What can be checked without the group.
pub fn check(caller: &Caller<'_>, request: &Request) -> Result<(), Refusal> {
    let is_blank = |text: &str| text.trim().is_empty();
    let is_joining = request.member_epoch == JOINING_EPOCH;
    let names = || request.subscribed_topic_names.iter().flatten().map(|name| name.as_str());
    let optional = [&request.instance_id, &request.rack_id, &request.subscribed_topic_regex];
    let texts = [request.group_id.as_str(), request.member_id.as_str(), caller.client_id, caller.host].into_iter();
    let mut texts = texts.chain(optional.into_iter().filter_map(Option::as_deref)).chain(names());

    let fault = if is_blank(&request.group_id) {
        "The group id is empty."
    } else if is_blank(&request.member_id) && (caller.version >= 1 || !is_joining) {
        "The member id is empty."
    } else if [&request.instance_id, &request.rack_id].into_iter().filter_map(Option::as_deref).any(is_blank) {
        "An instance id or a rack may be null, but not empty."
    } else if !texts.all(fits) || names().map(str::len).sum::<usize>() > MOST_SUBSCRIPTION_BYTES {
        "A name or the subscription is too long."
    } else if request.member_epoch < AWAY_EPOCH {
        "The member epoch is below -2."
    } else if is_joining && request.rebalance_timeout_ms == -1 {
        "A joining member must give its rebalance timeout."
    } else if is_joining && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) {
        "A joining member must give an empty list of partitions."
    } else if is_joining && !has_subscription(request) {
        "A joining member must give topics or a pattern."
    } else {
        return match request.server_assignor.as_deref() {
            Some(wish) if ASSIGNORS.iter().all(|(name, _)| *name != wish) => Err(Refusal::new(
                ErrorCode::UnsupportedAssignor,
                format!("There is no assignor {wish:.100}. Use uniform or range."),
            )),
            _ => Ok(()),
        };
    };
    Err(Refusal::new(ErrorCode::InvalidRequest, fault))
}

fn has_subscription(request: &Request) -> bool {
    request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
}

impl ConsumerGroup {
    pub(super) fn hear(
        &mut self,
        context: &mut Context<'_>,
        caller: &Caller<'_>,
        request: &Request,
        pace: Pace,
        topics: &dyn Topics,
    ) -> Result<Response, Refusal> {
        let (now, its_epoch) = (context.now, request.member_epoch);
        let owned: Option<Partitions> = request.topic_partitions.as_ref().map(|topics| {
            topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index))).collect()
        });
        let id = match its_epoch {
            LEAVING_EPOCH | AWAY_EPOCH => return self.let_go(context, request),
            JOINING_EPOCH => self.admit(context, caller, request)?,
            _ => self.recognise(request, owned.as_ref())?,
        };
        if let Some(profile) = self.member(&id).and_then(|member| amended(&member.profile, caller, request)) {
            self.set_profile(now, &id, profile);
        }
        if (its_epoch == JOINING_EPOCH || self.interests.viewer.is_none())
            && self.member(&id).is_some_and(|member| member.profile.pattern.is_some())
        {
            self.interests.viewer = Some(topics.viewer());
        }
        self.renew(now, context.limits, &id);
        self.look_up_topics(now, topics);
        self.assign_if_due(now);
        let has_other_assignment = self.reconcile(now, &id, its_epoch, owned.as_ref());

        let progress = &self.member(&id).ok_or(ErrorCode::UnknownMemberId)?.progress;
        // After any failure a client sends every field, as it may have missed an assignment.
        let is_full = request.rebalance_timeout_ms != -1 && has_subscription(request) && owned.is_some();
        let is_news = has_other_assignment || is_full || its_epoch == progress.previous_epoch && owned.is_some();
        Ok(Response::default()
            .with_member_epoch(progress.epoch)
            .with_assignment(is_news.then(|| assignment(progress)))
            .with_heartbeat_interval_ms(self.interval_ms(context, &id, pace))
            .with_member_id(Some(id)))
    }

    /// A member that is already known has given everything up, and gets its partitions back.
    fn admit(
        &mut self,
        context: &mut Context<'_>,
        caller: &Caller<'_>,
        request: &Request,
    ) -> Result<StrBytes, Refusal> {
        let id =
            if request.member_id.is_empty() { new_id(context, caller.client_id) } else { copy(&request.member_id) };
        let holder = request.instance_id.as_deref().and_then(|instance_id| self.by_instance(instance_id));
        let in_use = || Refusal::new(ErrorCode::InvalidRequest, "Another member has this member id.");
        match (holder.filter(|(holder_id, _)| **holder_id != id), self.member(&id)) {
            (Some((_, holder)), _) if !holder.is_away() && !holder.is_classic() => {
                let message = "A member with this instance id has neither left nor timed out.";
                return Err(Refusal::new(ErrorCode::UnreleasedInstanceId, message));
            }
            (Some(_), Some(_)) => return Err(in_use()),
            (None, Some(member)) if member.is_classic() => return Err(in_use()),
            (None, Some(_)) => {}
            (Some((old_id, _)), None) => self.take_over(context, &old_id.clone(), &id),
            (None, None) => {
                self.add(context, &id, amended(&Profile::default(), caller, request).unwrap_or_default())?
            }
        }
        Ok(id)
    }

    fn recognise(&self, request: &Request, owned: Option<&Partitions>) -> Result<StrBytes, Refusal> {
        let (id, member) = self.identify(&request.member_id, request.instance_id.as_deref())?;
        let progress = &member.progress;
        let missed_a_reply = || {
            request.member_epoch == progress.previous_epoch
                && owned.is_some_and(|owned| owned.iter().all(|partition| progress.held_since(partition).is_some()))
        };
        if member.is_classic() {
            Err(ErrorCode::UnknownMemberId.into())
        } else if request.member_epoch == progress.epoch || missed_a_reply() {
            Ok(id.clone())
        } else {
            let message = format!("The member's epoch is {}. It must give up everything and rejoin.", progress.epoch);
            Err(Refusal::new(ErrorCode::FencedMemberEpoch, message))
        }
    }

    fn let_go(&mut self, context: &Context<'_>, request: &Request) -> Result<Response, Refusal> {
        let (id, member) = self.identify(&request.member_id, request.instance_id.as_deref())?;
        if member.is_classic() {
            return Err(ErrorCode::UnknownMemberId.into());
        }
        // The request need not repeat the instance id, as franz-go's does not.
        if request.member_epoch == AWAY_EPOCH && member.profile.instance_id.is_none() {
            return Err(Refusal::new(ErrorCode::InvalidRequest, "Only a static member can leave for a while."));
        }
        let id = id.clone();
        if request.member_epoch == LEAVING_EPOCH {
            self.expel(context, &id, Cause::Left, "");
        } else if let Some(member) = self.state.members.get_mut(&id) {
            (member.progress.epoch, member.progress.previous_epoch) = (AWAY_EPOCH, JOINING_EPOCH);
            self.release_surplus(context.now, &id);
            self.review(&id);
        }
        Ok(Response::default().with_member_id(Some(id)).with_member_epoch(request.member_epoch))
    }

    fn interval_ms(&self, context: &Context<'_>, id: &StrBytes, pace: Pace) -> i32 {
        let limits = &context.limits.consumer;
        let shared_by = |members: usize| (members / MOST_HEARTBEATS_PER_MS) as i64;
        let mut interval_ms = i64::from(limits.heartbeat_interval_ms);
        if pace == Pace::Prompt {
            let prompt_ms = i64::from(limits.prompt_heartbeat_interval_ms);
            interval_ms = interval_ms.min(prompt_ms.max(shared_by(self.state.members.len())));
        }
        if self.is_assigning() {
            let until_assignment_ms = self.next_assignment_at - context.now.monotonic_ms;
            interval_ms = interval_ms.min(until_assignment_ms.max(HURRIED_INTERVAL_MS));
        } else if self.unsettled.contains(id) {
            let patience_ms = (context.now.monotonic_ms - self.assigned_at) / WAIT_PER_MS_OF_INTERVAL;
            interval_ms = interval_ms.min(HURRIED_INTERVAL_MS.max(shared_by(self.unsettled.len())).max(patience_ms));
        }
        interval_ms as i32
    }
}

/// The profile with what the request says, unless it says nothing.
fn amended(old: &Profile, caller: &Caller<'_>, request: &Request) -> Option<Profile> {
    let keeps = |said: &Option<StrBytes>, known: &Option<StrBytes>| said.is_none() || said == known;
    let is_silent = request.rebalance_timeout_ms == -1
        && !has_subscription(request)
        && keeps(&request.rack_id, &old.rack_id)
        && keeps(&request.server_assignor, &old.assignor);
    if is_silent && old.client_id.as_str() == caller.client_id && old.host.as_str() == caller.host {
        return None;
    }
    // A join says everything, so what it leaves out is not inherited from an earlier life.
    let nothing = Profile::default();
    let old = if request.member_epoch == JOINING_EPOCH { &nothing } else { old };
    let either =
        |said: &Option<StrBytes>, known: &Option<StrBytes>| said.as_deref().map(copy).or_else(|| known.clone());
    let named = request.subscribed_topic_names.as_ref().map(|names| names.iter().map(|name| copy(name)).collect());
    Some(Profile {
        instance_id: either(&request.instance_id, &old.instance_id),
        rack_id: either(&request.rack_id, &old.rack_id),
        client_id: copy(caller.client_id),
        host: copy(caller.host),
        topics: named.unwrap_or_else(|| old.topics.clone()),
        pattern: either(&request.subscribed_topic_regex, &old.pattern).filter(|pattern| !pattern.is_empty()),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            -1 => old.rebalance_timeout_ms,
            timeout_ms => timeout_ms,
        },
        assignor: either(&request.server_assignor, &old.assignor),
        classic: None,
    })
}

fn assignment(progress: &Progress) -> Assignment {
    let topics = by_topic(progress.assigned.keys()).into_iter();
    let topics = topics.map(|(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes));
    Assignment::default().with_topic_partitions(topics.collect())
}
