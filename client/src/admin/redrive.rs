//! Giving a group its dead letters again.

use apogee_message::names;
use apogee_remoting::code::request;
use apogee_remoting::headers;
use serde::Serialize;

use super::gather::gather;
use super::{Admin, AdminError, Broker, Partial, Result, Scope, TimeRange, header_of};

#[derive(Debug, Clone, Copy)]
pub struct Redrive<'a> {
    pub group: &'a str,
    /// When the messages became dead letters.
    pub times: TimeRange,
    /// A key or a unique id.
    pub key: Option<&'a str>,
    /// Also those that were redriven before.
    pub again: bool,
    /// Only counts.
    pub dry_run: bool,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Redriven {
    pub broker: String,
    pub redriven: u64,
    /// Those that matched, and were left out because they had been redriven before.
    pub already_redriven: u64,
}

impl Admin {
    /// Redrives the dead letters that exist now. `on_progress` gets the numbers of those that were examined
    /// and of those that were discovered since its last call.
    pub async fn redrive(
        &self,
        redrive: Redrive<'_>,
        scope: &Scope,
        on_progress: impl Fn(u64, u64),
    ) -> Result<Partial<Vec<Redriven>>> {
        let hosts = match self.hosts(&names::dead_letter_topic(redrive.group), scope).await {
            Err(AdminError::UnknownTopic(_) | AdminError::TopicElsewhere { .. }) => {
                return Ok(self.group_settings(redrive.group, scope).await?.map(|_| Vec::new()));
            }
            hosts => hosts?,
        };
        gather(hosts.iter().map(|(broker, _)| self.redrive_on(broker, redrive, &on_progress)).collect()).await
    }

    async fn redrive_on(
        &self,
        broker: &Broker,
        redrive: Redrive<'_>,
        on_progress: &impl Fn(u64, u64),
    ) -> Result<Redriven> {
        // With a fixed end, a message that fails again meanwhile is not redriven in a circle.
        let (mut next, end) = self.queue_bounds(broker, &names::dead_letter_topic(redrive.group), 0).await?;
        on_progress(0, end.saturating_sub(next));
        let mut total = Redriven { broker: broker.name.clone(), ..Redriven::default() };
        while next < end {
            let header = headers::Redrive {
                group: redrive.group,
                from_offset: Some(next),
                until_offset: Some(end),
                begin_ms: redrive.times.begin_ms,
                end_ms: redrive.times.end_ms,
                key: redrive.key.map(str::as_bytes),
                again: Some(redrive.again),
                dry_run: Some(redrive.dry_run),
            };
            let reply = self.request(broker, request::REDRIVE_DEAD_LETTERS, &header, &[]).await?;
            let step: headers::RedriveReply = header_of(broker, &reply)?;
            total.redriven += step.redriven;
            total.already_redriven += step.already_redriven;
            if step.next_offset <= next {
                break;
            }
            on_progress(step.next_offset.min(end) - next, 0);
            next = step.next_offset;
        }
        Ok(total)
    }
}
