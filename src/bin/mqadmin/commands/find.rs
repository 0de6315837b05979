//! Finding single messages, and their traces.

use apogee_client::admin::{KeyQuery, StoredMessage, TraceEvent};
use clap::{Args, Subcommand, value_parser};
use encoding_rs::{Encoding, UTF_8};

use super::{Context, Outcome};
use crate::failure::Failure;
use crate::flags::{ClusterFlag, ScopeFlags, TimeFlags, examples, time_forms};
use crate::message::{BodyFlag, View, parse_charset};
use crate::output::Output;
use crate::table::{or_dash, row};
use crate::time;

#[derive(Subcommand)]
#[command(rename_all = "camelCase")]
#[expect(clippy::enum_variant_names, reason = "they are the names of the commands")]
pub(crate) enum Find {
    /// Find the newest messages with a key
    #[command(after_help = examples!("queryMsgByKey -t orders -k order-17", "queryMsgByKey -t orders -k order-17 -b '1h ago'"; time_forms!()))]
    QueryMsgByKey {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// The key
        #[arg(short = 'k', long, value_name = "KEY")]
        msg_key: String,
        #[command(flatten)]
        times: TimeFlags,
        /// The most messages to show
        #[arg(short, long, value_name = "COUNT", default_value_t = 64, value_parser = value_parser!(u32).range(1..1 << 31))]
        max_num: u32,
        #[command(flatten)]
        cluster: ClusterFlag,
        #[command(flatten)]
        body: BodyFlag,
    },
    /// Show a message by either kind of id
    #[command(after_help = examples!(
        "queryMsgById -i 7F00000100002A9F0000000000000ABC",
        "queryMsgById -t orders -i 0A0000070F3C18B4AAC25A1E3C2D0001 -g billing -d 10.0.0.7@4242"))]
    QueryMsgById {
        /// The id, or several separated by commas
        #[arg(short = 'i', long, value_name = "ID", required = true, value_delimiter = ',')]
        msg_id: Vec<String>,
        /// The topic; not needed for an offset id
        #[arg(short, long)]
        topic: Option<String>,
        #[command(flatten)]
        scope: ScopeFlags,
        #[command(flatten)]
        found: Found,
    },
    /// Show a message by the id that its producer gave it
    #[command(after_help = examples!("queryMsgByUniqueKey -t orders -i 0A0000070F3C18B4AAC25A1E3C2D0001"))]
    QueryMsgByUniqueKey {
        /// The id
        #[arg(short = 'i', long, value_name = "ID")]
        msg_id: String,
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// Show every copy, and not only the first
        #[arg(short = 'a', long)]
        show_all: bool,
        #[command(flatten)]
        scope: ScopeFlags,
        #[command(flatten)]
        found: Found,
    },
    /// Show the message at an offset of a queue
    #[command(after_help = examples!("queryMsgByOffset -t orders -b broker-a -i 3 -o 1200"))]
    QueryMsgByOffset {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// The queue
        #[arg(short = 'i', long, value_name = "ID")]
        queue_id: u32,
        /// The offset
        #[arg(short, long)]
        offset: u64,
        #[command(flatten)]
        scope: ScopeFlags,
        #[command(flatten)]
        found: Found,
    },
    /// Show who sent and who consumed a message, from the clients' traces
    #[command(after_help = examples!("queryMsgTraceById -i 0A0000070F3C18B4AAC25A1E3C2D0001"; time_forms!()))]
    QueryMsgTraceById {
        /// The id that the producer gave
        #[arg(short = 'i', long, value_name = "ID")]
        msg_id: String,
        /// The topic that holds the traces
        #[arg(short, long, value_name = "TOPIC", default_value = "RMQ_SYS_TRACE_TOPIC")]
        trace_topic: String,
        #[command(flatten)]
        times: TimeFlags,
        /// The most trace messages to read
        #[arg(short = 'c', long, value_name = "COUNT", default_value_t = 64, value_parser = value_parser!(u32).range(1..1 << 31))]
        max_num: u32,
    },
}

/// What to do with a message that was found.
#[derive(Args)]
#[command(rename_all = "camelCase")]
pub(crate) struct Found {
    /// The character set of the body
    #[arg(short = 'f', long, value_name = "CHARSET", value_parser = parse_charset)]
    body_format: Option<&'static Encoding>,
    #[command(flatten)]
    body: BodyFlag,
    /// Hand the message to the listener of a member of this group, and show the result
    #[arg(short = 'g', long, value_name = "GROUP", requires = "client_id")]
    consumer_group: Option<String>,
    /// That member
    #[arg(short = 'd', long, value_name = "ID", requires = "consumer_group")]
    client_id: Option<String>,
}

impl Find {
    pub(super) async fn run(self, context: &mut Context) -> Outcome {
        let admin = context.admin.clone();
        match self {
            Self::QueryMsgByKey { topic, msg_key, times, max_num, cluster, body } => {
                let times = times.range("queryMsgByKey")?;
                let query = KeyQuery { topic: &topic, key: &msg_key, times, messages_max: max_num };
                let view = View::from(body);
                for message in context.accept(admin.find_by_key(query, &cluster.into()).await)? {
                    view.show(&mut context.out, &message);
                }
                Ok(())
            }
            Self::QueryMsgById { msg_id, topic, scope, found } => {
                let (scope, mut messages) = (scope.into(), Vec::new());
                for id in &msg_id {
                    match context.accept(admin.find_by_id(id.trim(), topic.as_deref(), &scope).await) {
                        Ok(copies) => messages.extend(copies.into_iter().next()),
                        Err(failure) => context.failures.push(failure),
                    }
                }
                found.handle(context, &messages).await
            }
            Self::QueryMsgByUniqueKey { msg_id, topic, show_all, scope, found } => {
                let copies = context.accept(admin.find_by_unique_id(&topic, &msg_id, &scope.into()).await)?;
                found.handle(context, if show_all { &copies } else { &copies[..1] }).await
            }
            Self::QueryMsgByOffset { topic, queue_id, offset, scope, found } => {
                found
                    .handle(context, &[admin.message_at(&topic, queue_id, offset, &scope.into()).await?])
                    .await
            }
            Self::QueryMsgTraceById { msg_id, trace_topic, times, max_num } => {
                let times = times.range("queryMsgTraceById")?;
                let query = KeyQuery { topic: &trace_topic, key: &msg_id, times, messages_max: max_num };
                let events = context.accept(admin.trace(query).await)?;
                context.out.show(&events, |out| show_trace(out, &events));
                Ok(())
            }
        }
    }
}

impl Found {
    async fn handle(self, context: &mut Context, messages: &[StoredMessage]) -> Outcome {
        let view = View::from(self.body).detailed(self.body_format.unwrap_or(UTF_8));
        for (at, message) in messages.iter().enumerate() {
            if let (Some(group), Some(client_id)) = (&self.consumer_group, &self.client_id) {
                consume_directly(context, message, group, client_id).await?;
                continue;
            }
            if at > 0 && !context.out.is_json() {
                context.out.line("");
            }
            view.show(&mut context.out, message);
        }
        Ok(())
    }
}

async fn consume_directly(
    context: &mut Context,
    message: &StoredMessage,
    group: &str,
    client_id: &str,
) -> Outcome {
    let result = context.admin.consume_directly(message, group, client_id).await?;
    let (id, spent_ms) = (&message.id, result.spent_ms);
    if !result.is_success() {
        let (outcome, remark) = (&result.consume_result, result.remark.unwrap_or_default());
        return Err(Failure::Verdict(
            format!("{client_id} did not consume {id}: {outcome} {remark}").trim_end().to_owned(),
        ));
    }
    context.out.show(&result, |out| out.line(format_args!("{client_id} consumed {id} in {spent_ms} ms")));
    Ok(())
}

fn show_trace(out: &mut Output, events: &[TraceEvent]) {
    out.table(
        &["TIME", "STEP", "GROUP", "CLIENT", ">TOOK MS", "RESULT", "DETAIL"],
        events.iter().map(|event| {
            row![
                time::show(event.time_ms),
                format!("{:?}", event.step).to_lowercase(),
                event.group,
                event.client_host,
                or_dash(event.took_ms),
                or_dash(event.success.map(|success| if success { "ok" } else { "failed" })),
                or_dash(event.detail.as_ref()),
            ]
        }),
    );
}
