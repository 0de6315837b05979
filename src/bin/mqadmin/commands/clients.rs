//! The producers and consumers that are connected.

use apogee_client::admin::{ConsumerState, HeldQueue, Producer, version_name};
use apogee_remoting::bodies::ConsumerConnections;
use clap::Subcommand;
use serde_json::Value;

use super::groups::NamedGroup;
use super::{Context, Outcome};
use crate::failure::Failure;
use crate::flags::{ScopeFlags, examples};
use crate::output::{BOLD, Output};
use crate::table::{or_dash, rate, row};
use crate::time;

#[derive(Subcommand)]
#[command(rename_all = "camelCase")]
pub(crate) enum Clients {
    /// List a group's members and their subscriptions
    #[command(after_help = examples!("consumerConnection -g billing"))]
    ConsumerConnection(NamedGroup),
    /// Ask a group's members what they are doing
    #[command(after_help = examples!("consumerStatus -g billing", "consumerStatus -g billing -i 10.0.0.7@4242 -s"))]
    ConsumerStatus {
        #[command(flatten)]
        named: NamedGroup,
        /// Only this member, with its settings
        #[arg(short = 'i', long, value_name = "ID")]
        client_id: Option<String>,
        /// Also the stacks of its threads
        #[arg(short = 's', long)]
        jstack: bool,
    },
    /// List the connected producers
    #[command(alias = "producer", after_help = examples!("producerConnection", "producerConnection -g shop -t orders"))]
    ProducerConnection {
        /// Only this producer group
        #[arg(short, long, alias = "producerGroup")]
        group: Option<String>,
        /// Only on the brokers that have this topic
        #[arg(short, long)]
        topic: Option<String>,
        #[command(flatten)]
        scope: ScopeFlags,
    },
}

impl Clients {
    pub(super) async fn run(self, context: &mut Context) -> Outcome {
        let admin = context.admin.clone();
        match self {
            Self::ConsumerConnection(NamedGroup { group, scope }) => {
                let consumers = context.accept(admin.consumers(&group, &scope.into()).await)?;
                context.out.show(&consumers, |out| show_consumers(out, &consumers));
            }
            Self::ConsumerStatus { named: NamedGroup { group, scope }, client_id, jstack } => {
                let states = context.accept(
                    admin.consumer_states(&group, client_id.as_deref(), jstack, &scope.into()).await,
                )?;
                context.out.show(&states, |out| {
                    states.iter().for_each(|state| show_state(out, state, client_id.is_some()))
                });
            }
            Self::ProducerConnection { group, topic, scope } => {
                let producers = context
                    .accept(admin.producers(group.as_deref(), topic.as_deref(), &scope.into()).await)?;
                if let Some(group) = group.filter(|_| producers.is_empty()) {
                    let verdict =
                        format!("no producer of the group {group} is connected; without -g all are listed");
                    return Err(Failure::Verdict(verdict));
                }
                context.out.show(&producers, |out| show_producers(out, &producers));
            }
        }
        Ok(())
    }
}

fn show_consumers(out: &mut Output, group: &ConsumerConnections) {
    let members = group.connections.iter();
    let members = members.map(|member| {
        row![member.client_id, member.client_addr, member.language, version_name(member.version)]
    });
    out.table(&["CLIENT", "ADDRESS", "LANGUAGE", "VERSION"], members);
    out.line("");
    let subscriptions = group
        .subscriptions
        .iter()
        .map(|(topic, filter)| row![topic, filter.expression_type, filter.expression]);
    out.table(&["TOPIC", "FILTER", "EXPRESSION"], subscriptions);
    out.line("");
    out.pairs([
        row!["Type", group.consume_type],
        row!["Model", group.message_model],
        row!["Starts", group.consume_from_where],
    ]);
}

fn show_state(out: &mut Output, state: &ConsumerState, with_settings: bool) {
    out.styled(BOLD, format_args!("# {}", state.client_id));
    if with_settings {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        out.pairs(state.properties.iter().map(|(name, value)| row![name, text(value)]));
        out.line("");
    }
    let since = |time_ms: i64| or_dash((time_ms > 0).then(|| format!("{} ago", time::age(time_ms))));
    let queues = state.queues.iter().map(|HeldQueue { queue, work: held }| {
        let progress = row![
            held.commit_offset,
            held.cached_count,
            held.locked,
            since(held.pulled_ms),
            since(held.consumed_ms)
        ];
        [row![queue.topic, queue.broker_name, queue.queue_id], progress].concat()
    });
    out.table(&["TOPIC", "BROKER", ">QUEUE", ">OFFSET", ">CACHED", "LOCKED", ">PULLED", ">CONSUMED"], queues);
    out.line("");
    let rates = state.rates.iter().map(|(topic, rates)| {
        row![
            topic,
            rate(rates.consumed_per_second),
            rate(rates.failed_per_second),
            rates.failed_last_hour,
            rate(rates.consume_ms)
        ]
    });
    out.table(&["TOPIC", ">CONSUMED/S", ">FAILED/S", ">FAILED 1H", ">LISTENER MS"], rates);
    out.line("");
    out.block(state.threads.as_deref().unwrap_or_default());
}

fn show_producers(out: &mut Output, producers: &[Producer]) {
    let rows = producers.iter().map(|one| {
        row![one.group, one.client_id, one.broker, one.address, one.language, version_name(one.version)]
    });
    out.table(&["GROUP", "CLIENT", "BROKER", "ADDRESS", "LANGUAGE", "VERSION"], rows);
}
