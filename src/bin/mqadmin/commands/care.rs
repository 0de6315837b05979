//! Checking a cluster or a store, and shell completion.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use apogee_client::admin::{Diagnosis, Examination, Observation};
use apogee_config::{BrokerConfig, Sources};
use apogee_remoting::bodies::Severity;
use apogee_store::disk::OsDisk;
use apogee_store::{Remedy, Report, StoreError};
use clap::builder::styling::AnsiColor;
use clap::{Args, CommandFactory, Subcommand};
use clap_complete::Shell;
use serde_json::{Value, json};

use super::{Context, Outcome};
use crate::cli::Cli;
use crate::failure::Failure;
use crate::flags::examples;
use crate::output::{Output, spinner};
use crate::table::row;
use crate::text::counted;

#[derive(Subcommand)]
#[command(rename_all = "camelCase")]
pub(crate) enum Care {
    /// Find what is wrong with the cluster, and say what to do about it
    #[command(after_help = examples!("doctor", "doctor -t orders -g billing";
        "Run it where the clients run, since it tries the addresses that they are given.\n\
         The exit code is 1 if there is an error or a warning."))]
    Doctor {
        /// Also explain why this topic cannot be sent to or read
        #[arg(short, long)]
        topic: Option<String>,
        /// Also check that this group exists and has members
        #[arg(short, long)]
        group: Option<String>,
    },
    /// Verify the files of a stopped Apogee broker, and set damage aside if told to
    #[command(after_help = examples!("checkStore", "checkStore -c broker.conf", "checkStore /data/store --setAside";
        "Without --setAside nothing is changed, and the exit code is 1 if there is damage."))]
    CheckStore(CheckStore),
    /// Print a completion script for a shell
    #[command(after_help = examples!(
        "completion bash > ~/.local/share/bash-completion/completions/mqadmin",
        "completion fish > ~/.config/fish/completions/mqadmin.fish"))]
    Completion {
        /// The shell
        shell: Shell,
    },
}

#[derive(Args)]
#[command(rename_all = "camelCase")]
pub(crate) struct CheckStore {
    /// The broker's storePathRootDir [default: the one in the file, or ~/store]
    folder: Option<String>,
    /// The broker's configuration file
    #[arg(short, long, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// Give up the damaged records, so that the broker serves the rest at unchanged offsets
    #[arg(long, alias = "set-aside")]
    set_aside: bool,
}

impl Care {
    pub(super) async fn run(self, context: &mut Context) -> Outcome {
        match self {
            Self::Doctor { topic, group } => {
                let waiting = spinner("Examining the cluster");
                let diagnosis = context
                    .admin
                    .diagnose(Examination { topic: topic.as_deref(), group: group.as_deref() })
                    .await;
                drop(waiting);
                context.out.show(&diagnosis, |out| show_diagnosis(out, &diagnosis));
                match diagnosis.problem_count() {
                    0 => Ok(()),
                    count => Err(Failure::Verdict(format!("found {}", counted(count, "problem")))),
                }
            }
            Self::CheckStore(flags) => flags.run(&mut context.out),
            Self::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "mqadmin", &mut script);
                context.out.raw_line(&script);
                Ok(())
            }
        }
    }
}

fn show_diagnosis(out: &mut Output, diagnosis: &Diagnosis) {
    for Observation { subject, finding } in &diagnosis.findings {
        let (label, colour) = match finding.severity {
            Severity::Error => ("error", AnsiColor::Red),
            Severity::Warning => ("warning", AnsiColor::Yellow),
            Severity::Note => ("note", AnsiColor::Cyan),
        };
        out.styled(colour.on_default().bold(), format_args!("{label}: {subject} ({})", finding.check));
        out.line(format_args!("  Cause: {}", finding.problem));
        out.line(format_args!("  Next:  {}", finding.advice));
        out.line("");
    }
    out.line(format_args!(
        "Examined {}, {} and {}{}",
        counted(diagnosis.name_server_count, "name server"),
        counted(diagnosis.broker_count, "broker"),
        counted(diagnosis.topic_count, "topic"),
        if diagnosis.problem_count() == 0 { ": all is well" } else { "" },
    ));
}

impl CheckStore {
    fn run(self, out: &mut Output) -> Outcome {
        let overrides =
            self.folder.into_iter().map(|folder| ("storePathRootDir".to_owned(), folder)).collect();
        let config =
            BrokerConfig::load(&Sources { file: self.config_file, overrides, namesrv_env: None })?.config;
        let (disk, options) = (Arc::new(OsDisk), apogee_broker::store_options(&config));
        let waiting = spinner("Verifying every record");
        let report = if self.set_aside {
            apogee_store::set_aside(disk, &options, apogee_store::now_ms())
        } else {
            apogee_store::check(disk, &options)
        };
        drop(waiting);
        let report = report.map_err(|error| match error {
            StoreError::InUse(root) => Failure::StoreInUse(root),
            StoreError::Io(error) if error.kind() == ErrorKind::NotFound => Failure::NoStore(options.root),
            error => Failure::Store(error),
        })?;
        out.show(&as_json(&report, self.set_aside), |out| show_report(out, &report, self.set_aside));

        if report.is_sound() || self.set_aside {
            return Ok(());
        }
        let advice = if report.findings.iter().any(|finding| finding.remedy == Remedy::Restore) {
            "restore the files named above from a copy"
        } else {
            "restore it from a copy, or run this again with --setAside to serve the rest"
        };
        Err(Failure::Verdict(format!("the store is damaged, and nothing was changed; {advice}")))
    }
}

fn describe(remedy: &Remedy) -> String {
    match remedy {
        Remedy::Rebuild => "rebuild the file from the others, which loses nothing".to_owned(),
        Remedy::Extend { .. } => "give the file its full length again".to_owned(),
        Remedy::SetAside(range) => format!(
            "set aside {} of the log, keeping a copy in cut/",
            counted(range.end - range.start, "byte")
        ),
        Remedy::Restore => "restore the file from a copy".to_owned(),
    }
}

fn as_json(report: &Report, set_aside: bool) -> Value {
    let findings = report.findings.iter().map(|finding| {
        let path = finding.path.to_string_lossy();
        json!({"path": path, "offset": finding.offset, "cause": finding.cause, "remedy": describe(&finding.remedy)})
    });
    let lost = report.lost.iter().map(|lost| {
        json!({"topic": lost.topic, "queueId": lost.queue_id, "firstOffset": lost.offsets.start, "count": lost.offsets.end - lost.offsets.start})
    });
    json!({
        "recordCount": report.record_count,
        "findings": findings.collect::<Value>(),
        "lost": lost.collect::<Value>(),
        "tornTail": report.torn_tail,
        "setAside": set_aside && !report.is_sound(),
    })
}

fn show_report(out: &mut Output, report: &Report, set_aside: bool) {
    for finding in &report.findings {
        out.line(finding);
        out.line(format_args!("  Remedy: {}", describe(&finding.remedy)));
    }
    if !report.lost.is_empty() {
        out.line("These messages cannot be served:");
        let rows = report.lost.iter().map(|lost| {
            row![lost.topic, lost.queue_id, lost.offsets.start, lost.offsets.end - lost.offsets.start]
        });
        out.table(&["TOPIC", ">QUEUE", ">FIRST OFFSET", ">MESSAGES"], rows);
    }
    if let Some(position) = report.torn_tail {
        out.line(format_args!(
            "A crash left an unfinished write at {position}, which the next start removes. That is no damage."
        ));
    }
    let verdict = match report.findings.len() {
        0 => "the store is sound".to_owned(),
        count if set_aside => format!("{} remedied, and the broker can start", counted(count, "fault")),
        count => counted(count, "fault"),
    };
    out.line(format_args!("Verified {}: {verdict}", counted(report.record_count, "record")));
}
