//! The operating commands, which call the admin API.

mod actions;
mod args;
mod backup;
mod connections;
mod console;
mod history;
mod inspect;
mod output;
mod place;
mod receivers;
mod resend;
mod sign_in;
mod status;
mod story;

use std::path::PathBuf;

use clap::Subcommand;
use waystation_api::Address;

use self::args::{Common, Messages, Purge, Replay};
pub(crate) use self::console::OwnConsole;
pub(crate) use self::output::{Format, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show each destination's state, queues, owner and last failure
    #[command(after_help = "Examples:\n  waystation status -n waystation\n  waystation status billing --watch")]
    Status {
        /// Show this destination alone, in detail
        id: Option<String>,
        /// Show it again every two seconds
        #[arg(long, short)]
        watch: bool,
        #[command(flatten)]
        common: Common,
    },
    /// See and fix the hub in a browser
    #[command(after_help = "Examples:\n  waystation console -n waystation\n  waystation console --read-only --no-open")]
    Console(console::Args),
    /// List the messages in one of a destination's queues
    #[command(after_help = "Examples:\n  waystation messages billing --queue dead\n  waystation messages _endpoint")]
    Messages(Messages),
    /// Show one message: its times, attempts, headers and body
    #[command(
        after_help = "Examples:\n  waystation show billing 0199f3a2-…\n  waystation show billing dead:17 --body message.bin"
    )]
    Show {
        /// The destination's id
        id: String,
        /// A message id, or a queue and a sequence such as dead:17, which needs no search
        message: String,
        /// Write the exact body to this file, or with - to standard output
        #[arg(long, value_name = "FILE")]
        body: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// Search what happened to messages, or tell one message's story
    #[command(
        after_help = "Examples:\n  waystation history --field order=1234 --destination billing\n  waystation history --since 2h --state dead\n  waystation history 0199f3a2-…"
    )]
    History(history::Args),
    /// Send messages from history to a destination, again or for the first time
    #[command(
        after_help = "Examples:\n  waystation resend billing --since 2026-03-01T10:00:00Z --until 2026-03-01T11:00:00Z\n  waystation resend search --missing --since 1d --dry-run"
    )]
    Resend(resend::Resend),
    /// Send a destination one test request, and print its answer
    #[command(after_help = "Examples:\n  waystation ping billing\n  waystation ping billing --body invoice.json")]
    Ping(receivers::Ping),
    /// Have a disabled destination get messages again
    #[command(after_help = "Example:\n  waystation enable billing")]
    Enable {
        /// The destination's id
        id: String,
        #[command(flatten)]
        common: Common,
    },
    /// Probe a destination now and make every waiting retry due, or make only some due
    #[command(after_help = "Examples:\n  waystation retry billing\n  waystation retry billing 0199f3a2-…")]
    Retry {
        /// The destination's id
        id: String,
        /// The ids of the messages, or their addresses (ID@TIME) [default: all]
        #[arg(value_name = "MESSAGE")]
        messages: Vec<Address>,
        #[command(flatten)]
        common: Common,
    },
    /// Send dead letters again, to that destination only
    #[command(
        after_help = "Examples:\n  waystation replay billing --all\n  waystation replay billing --status 500 --since 2h --dry-run"
    )]
    Replay(Replay),
    /// Make waiting messages dead letters, which frees their keys
    #[command(after_help = "Example:\n  waystation cancel billing 0199f3a2-…")]
    Cancel {
        /// The destination's id
        id: String,
        /// The messages' ids, or their addresses (ID@TIME)
        #[arg(required = true, value_name = "MESSAGE")]
        messages: Vec<Address>,
        /// Only say what would be cancelled
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Delete the messages in a destination's queues
    #[command(
        after_help = "Examples:\n  waystation purge billing --queue dead\n  waystation purge billing --queue queue,retry --yes"
    )]
    Purge(Purge),
    /// Write every queued, retrying, dead and held message to a file, while the hub runs
    #[command(after_help = "Example:\n  waystation backup hub.backup -n waystation")]
    Backup(backup::BackupArgs),
    /// Add a backup's messages to the destinations with the same ids; it goes on where an earlier run stopped
    #[command(
        after_help = "Examples:\n  waystation restore hub.backup --dry-run\n  waystation restore hub.backup --rename billing team-a/billing"
    )]
    Restore(backup::RestoreArgs),
}

impl Command {
    /// Runs the command, and prints its result.
    pub(crate) async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Status { id, watch, common } => status::status(id.as_deref(), watch, &common).await,
            Self::Console(args) => console::console(args).await,
            Self::Messages(args) => inspect::messages(&args).await,
            Self::Show { id, message, body, common } => inspect::show(&id, &message, body.as_deref(), &common).await,
            Self::History(args) => history::history(&args).await,
            Self::Resend(args) => resend::resend(&args).await,
            Self::Ping(args) => receivers::ping(&args).await,
            Self::Enable { id, common } => receivers::enable(&id, &common).await,
            Self::Retry { id, messages, common } if messages.is_empty() => actions::retry(&id, &common).await,
            Self::Retry { id, messages, common } => actions::retry_messages(&id, messages, &common).await,
            Self::Replay(args) => actions::replay(&args).await,
            Self::Cancel { id, messages, dry_run, common } => actions::cancel(&id, messages, dry_run, &common).await,
            Self::Purge(args) => actions::purge(&args).await,
            Self::Backup(args) => backup::backup(&args).await,
            Self::Restore(args) => backup::restore(&args).await,
        }
    }
}
