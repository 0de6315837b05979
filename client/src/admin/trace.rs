//! The traces that clients write about a message, when they are set to.

use serde::Serialize;

use super::{Admin, AdminError, KeyQuery, Partial, Result, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum TraceStep {
    Sent,
    Received,
    Consumed,
    Decided,
    Recalled,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TraceEvent {
    pub step: TraceStep,
    pub time_ms: u64,
    pub group: String,
    pub client_host: String,
    pub took_ms: Option<u64>,
    pub success: Option<bool>,
    /// The topic of a send, the number of a retry, or the decision on a transaction.
    pub detail: Option<String>,
}

impl Admin {
    /// The events of one message in order of time. The query names the trace topic, with the id as its key.
    pub async fn trace(&self, query: KeyQuery<'_>) -> Result<Partial<Vec<TraceEvent>>> {
        let no_trace = || AdminError::NoTrace(query.key.to_owned());
        let carriers = match self.find_by_key(query, &Scope::default()).await {
            Err(AdminError::NoMessage { .. } | AdminError::UnknownTopic(_)) => return Err(no_trace()),
            carriers => carriers?,
        };
        let events = carriers.map(|carriers| {
            let mut trail = Trail { id: query.key, events: Vec::new() };
            for carrier in carriers {
                let body = carrier.body().unwrap_or_default();
                trail.read(
                    &String::from_utf8_lossy(&body),
                    &carrier.born_host.ip().to_string(),
                    carrier.store_ms,
                );
            }
            trail.finish()
        });
        events.or_if_empty(no_trace)
    }
}

/// The events of one message, each with the client's id for the delivery that it belongs to.
struct Trail<'a> {
    id: &'a str,
    events: Vec<(TraceEvent, String)>,
}

impl Trail<'_> {
    /// A trace message holds entries about many messages. Byte 2 ends an entry, and byte 1 parts its fields.
    fn read(&mut self, entries: &str, client_host: &str, stored_ms: u64) {
        for entry in entries.split('\x02') {
            let fields: Vec<_> = entry.split('\x01').collect();
            let text = |at: usize| fields.get(at).copied().unwrap_or_default();
            let (number, flag) = (|at| text(at).parse::<u64>().ok(), |at| text(at).parse::<bool>().ok());
            let event = |step, time_at, group_at| TraceEvent {
                step,
                time_ms: number(time_at).unwrap_or(stored_ms),
                group: text(group_at).to_owned(),
                client_host: client_host.to_owned(),
                took_ms: None,
                success: None,
                detail: None,
            };
            let (id, delivery, event) = match text(0) {
                "Pub" => {
                    let (success, detail) = (flag(13).or(flag(12)), Some(text(4).to_owned()));
                    (
                        text(5),
                        "",
                        TraceEvent { took_ms: number(10), success, detail, ..event(TraceStep::Sent, 1, 3) },
                    )
                }
                "SubBefore" => {
                    let detail = number(6).filter(|&count| count > 0).map(|count| format!("retry {count}"));
                    (text(5), text(4), TraceEvent { detail, ..event(TraceStep::Received, 1, 3) })
                }
                "SubAfter" => (
                    text(2),
                    text(1),
                    TraceEvent { took_ms: number(3), success: flag(4), ..event(TraceStep::Consumed, 7, 8) },
                ),
                "EndTransaction" => (
                    text(5),
                    "",
                    TraceEvent { detail: Some(text(11).to_owned()), ..event(TraceStep::Decided, 1, 3) },
                ),
                "Recall" => {
                    (text(5), "", TraceEvent { success: flag(6), ..event(TraceStep::Recalled, 1, 3) })
                }
                _ => continue,
            };
            if id == self.id {
                self.events.push((event, delivery.to_owned()));
            }
        }
    }

    fn finish(self) -> Vec<TraceEvent> {
        let complete = |(event, delivery): &(TraceEvent, String)| {
            let receipt =
                self.events.iter().find(|(other, id)| other.step == TraceStep::Received && id == delivery);
            match receipt {
                // Some clients give the group and the time only at the start of a delivery.
                Some((receipt, _)) if event.step == TraceStep::Consumed && event.group.is_empty() => {
                    TraceEvent {
                        group: receipt.group.clone(),
                        time_ms: receipt.time_ms.saturating_add(event.took_ms.unwrap_or(0)),
                        ..event.clone()
                    }
                }
                _ => event.clone(),
            }
        };
        let mut events: Vec<_> = self.events.iter().map(complete).collect();
        events.sort_by_key(|event| (event.time_ms, event.step as u8));
        events
    }
}
