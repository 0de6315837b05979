//! Where groups are, moving them, and giving them their dead letters again.

use apogee_client::admin::{GroupProgress, OffsetMove, Redrive, Redriven, Reset, ResetTarget, Scope};
use clap::{ArgAction, Args, Subcommand};

use super::groups::NamedGroup;
use super::{Context, Outcome};
use crate::flags::{ScopeFlags, examples, time_forms, time_range};
use crate::output::{Output, progress_bar};
use crate::table::{or_dash, rate, row};
use crate::text::counted;
use crate::time::{self, TimeMs};

#[derive(Subcommand)]
#[command(rename_all = "camelCase")]
pub(crate) enum Offsets {
    /// Show how far behind every group is, or one group in each queue
    #[command(after_help = examples!("consumerProgress", "consumerProgress -g billing -t orders";
        "A lag marked <= is an upper bound, because the group's filter passes over some messages."))]
    ConsumerProgress {
        /// Show this group's queues
        #[arg(short, long, alias = "groupName")]
        group: Option<String>,
        /// Only this topic
        #[arg(short, long, alias = "topicName")]
        topic: Option<String>,
        #[command(flatten)]
        scope: ScopeFlags,
        /// Apache's flag; a queue's owner is always shown if the broker tells it
        #[arg(short, long = "showClientIP", hide = true, num_args = 0..=1)]
        show_client_ip: Option<bool>,
    },
    /// Move a group to a time or an offset, whether or not it is running
    #[command(after_help = examples!(
        "resetOffsetByTime -g billing -t orders -s '2h ago' --dryRun",
        "resetOffsetByTime -g billing -t orders -s 2027-01-31#14:30:00:000",
        "resetOffsetByTime -g billing -t orders -b broker-a -q 3 -o 1200"; time_forms!()))]
    ResetOffsetByTime {
        #[command(flatten)]
        flags: ResetFlags,
        /// Go to the first message at or after this time
        #[arg(short = 's', long, value_name = "TIME", required_unless_present = "offset")]
        timestamp: Option<TimeMs>,
        /// Go to this offset of one queue, whatever -s says
        #[arg(short, long, requires = "queue")]
        offset: Option<u64>,
    },
    /// Move a group past everything that it has not consumed
    #[command(after_help = examples!("skipAccumulatedMessage -g billing -t orders"))]
    SkipAccumulatedMessage(ResetFlags),
    /// Give a group its dead letters again: all, by time or by key
    #[command(after_help = examples!(
        "redrive -g billing --dryRun", "redrive -g billing -s '1h ago'", "redrive -g billing -k order-17";
        concat!("Only that group gets them, with a fresh count of retries. To look first: consumeMessage -t %DLQ%billing\n\n", time_forms!())))]
    Redrive(RedriveFlags),
}

#[derive(Args)]
#[command(rename_all = "camelCase")]
pub(crate) struct ResetFlags {
    #[command(flatten)]
    named: NamedGroup,
    /// The topic
    #[arg(short, long)]
    topic: String,
    /// Only this queue
    #[arg(short, long, value_name = "ID")]
    queue: Option<u32>,
    /// With false, the group is only moved back and skips nothing
    #[arg(short, long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    force: bool,
    /// Show what would be skipped or replayed, and change nothing
    #[arg(long, alias = "dry-run")]
    dry_run: bool,
}

#[derive(Args)]
#[command(rename_all = "camelCase")]
pub(crate) struct RedriveFlags {
    #[command(flatten)]
    named: NamedGroup,
    /// Only those that became dead letters at or after this time
    #[arg(short = 's', long, value_name = "TIME")]
    begin_timestamp: Option<TimeMs>,
    /// Only those that became dead letters at or before this time
    #[arg(short, long, value_name = "TIME")]
    end_timestamp: Option<TimeMs>,
    /// Only those with this key or id
    #[arg(short, long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Include those that were redriven before
    #[arg(long)]
    again: bool,
    /// Count them, and change nothing
    #[arg(long, alias = "dry-run")]
    dry_run: bool,
}

impl Offsets {
    pub(super) async fn run(self, context: &mut Context) -> Outcome {
        match self {
            Self::ConsumerProgress { group, topic, scope, .. } => {
                progress(context, group.as_deref(), topic.as_deref(), &scope.into()).await
            }
            Self::ResetOffsetByTime { flags, timestamp, offset } => {
                let at_time = timestamp.map(|time| ResetTarget::TimeMs(time.0));
                flags
                    .run(context, offset.map(ResetTarget::Offset).or(at_time).expect("one is required"))
                    .await
            }
            Self::SkipAccumulatedMessage(flags) => flags.run(context, ResetTarget::End).await,
            Self::Redrive(flags) => flags.run(context).await,
        }
    }
}

async fn progress(context: &mut Context, group: Option<&str>, topic: Option<&str>, scope: &Scope) -> Outcome {
    if let Some(group) = group {
        let progress = context.accept(context.admin.progress(group, topic, scope).await)?;
        context.out.show(&progress, |out| show_queues(out, &progress));
    } else {
        let groups = context.accept(context.admin.all_progress(topic, scope).await)?;
        context.out.show(&groups, |out| show_groups(out, &groups));
    }
    Ok(())
}

fn show_lag(lag: u64, filtered: bool) -> String {
    format!("{}{lag}", if filtered && lag > 0 { "<=" } else { "" })
}

fn show_groups(out: &mut Output, groups: &[GroupProgress]) {
    out.table(
        &["GROUP", ">MEMBERS", ">OUT/S", ">LAG", ">OLDEST"],
        groups.iter().map(|progress| {
            row![
                progress.group,
                progress.members.len(),
                rate(progress.messages_per_second),
                show_lag(progress.lag, progress.is_filtered()),
                or_dash(progress.oldest_ms().map(time::age)),
            ]
        }),
    );
}

fn show_queues(out: &mut Output, progress: &GroupProgress) {
    let titles =
        ["TOPIC", "BROKER", ">QUEUE", ">MAX OFFSET", ">CONSUMED", ">LAG", ">IN FLIGHT", ">OLDEST", "OWNER"];
    out.table(
        &titles,
        progress.queues.iter().map(|queue| {
            row![
                queue.topic,
                queue.broker,
                queue.queue_id,
                queue.max_offset,
                queue.consumer_offset,
                show_lag(queue.lag, queue.filtered),
                queue.in_flight,
                or_dash(queue.oldest_ms.map(time::age)),
                or_dash(queue.owner.as_ref()),
            ]
        }),
    );
    out.line("");
    out.line(format_args!(
        "Lag {}, {} messages a second, {} connected",
        show_lag(progress.lag, progress.is_filtered()),
        rate(progress.messages_per_second),
        counted(progress.members.len(), "member"),
    ));
}

impl ResetFlags {
    async fn run(self, context: &mut Context, target: ResetTarget) -> Outcome {
        let Self { named: NamedGroup { group, scope }, topic, queue, force, dry_run } = self;
        let reset = Reset { group: &group, topic: &topic, queue_id: queue, target, may_skip: force, dry_run };
        let moves = context.accept(context.admin.reset_offsets(reset, &scope.into()).await)?;
        context.out.show(&moves, |out| {
            let rows = moves.iter().map(|one| {
                row![one.broker, one.queue_id, or_dash(one.from), one.to, one.replayed(), one.skipped()]
            });
            out.table(&["BROKER", ">QUEUE", ">FROM", ">TO", ">REPLAYS", ">SKIPS"], rows);
            let replayed = counted(moves.iter().map(OffsetMove::replayed).sum::<u64>(), "message");
            let skipped: u64 = moves.iter().map(OffsetMove::skipped).sum();
            out.line("");
            if dry_run {
                out.line(format_args!(
                    "{group} would replay {replayed} and skip {skipped}. Nothing was changed."
                ));
            } else {
                out.line(format_args!("{group} replays {replayed} and skips {skipped}"));
            }
        });
        Ok(())
    }
}

impl RedriveFlags {
    async fn run(self, context: &mut Context) -> Outcome {
        let Self { named: NamedGroup { group, scope }, again, dry_run, .. } = self;
        let times = time_range("redrive", self.begin_timestamp, self.end_timestamp)?;
        let redrive = Redrive { group: &group, times, key: self.key.as_deref(), again, dry_run };
        let bar = progress_bar("Dead letters", 0);
        let on_progress = move |examined, discovered| {
            bar.inc_length(discovered);
            bar.inc(examined);
        };
        let shares = context.accept(context.admin.redrive(redrive, &scope.into(), on_progress).await)?;
        context.out.show(&shares, |out| {
            let total = |count: fn(&Redriven) -> u64| shares.iter().map(count).sum::<u64>();
            let letters = counted(total(|share| share.redriven), "dead letter");
            out.line(format_args!(
                "{} {letters} to {group}",
                if dry_run { "Would redrive" } else { "Redrove" }
            ));
            let earlier = total(|share| share.already_redriven);
            if earlier > 0 {
                out.line(format_args!("{earlier} more had been redriven before; --again includes them"));
            }
        });
        Ok(())
    }
}
