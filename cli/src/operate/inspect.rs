//! `messages` and `show`.

use std::io::{IsTerminal, Write, stdout};
use std::path::Path;

use anyhow::{Context, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use waystation_api::{MessagePage, MessageSummary, PageQuery};
use waystation_crds::size;
use waystation_crds::text::{clip, printable};
use waystation_message::Queue;

use super::args::{Common, Messages};
use super::output::{brief, fields, or_dash, relative, table};

const MAX_BODY_SHOWN: usize = 4096;

pub(super) async fn messages(Messages { id, queue, limit, after, common }: &Messages) -> anyhow::Result<()> {
    let wanted = Queue::ALL.into_iter().find(|known| known.label() == queue);
    let mut query =
        PageQuery { queue: wanted, after: Some(*after), limit: Some((*limit).into()), ..PageQuery::default() };
    let admin = common.place.connect().await?;
    let mut page = admin.messages(id, &query).await?;
    // A page that has used up its time can be empty.
    while page.messages.is_empty() && page.next.is_some() {
        query.after = page.next;
        page = admin.messages(id, &query).await?;
    }
    common.output.print(&page, |page: &MessagePage| {
        if page.messages.is_empty() {
            let others: Vec<_> = page
                .other_queues
                .iter()
                .map(|(other, length)| format!("--queue {} has {length}", other.label()))
                .collect();
            let elsewhere = if others.is_empty() { "The other queues are empty".into() } else { others.join(", and ") };
            return format!("No messages in --queue {queue}. {elsewhere}.");
        }
        let rows = page.messages.iter().map(|message| {
            vec![
                message.number(),
                message.address().to_string(),
                relative(&message.accepted_at),
                message.attempts.to_string(),
                or_dash(message.last_status),
                next_retry(message),
                size::format(message.size),
                brief(&message.path, 30),
                // A dead letter that has no answer to show, such as an expired one, shows its reason.
                or_dash(message.excerpt.as_deref().or(message.reason.as_deref()).map(|text| brief(text, 50))),
            ]
        });
        let more = page.next.map(|next| format!("\n\nThere are more: add --after {next}")).unwrap_or_default();
        let header =
            ["SEQUENCE", "MESSAGE", "ACCEPTED", "ATTEMPTS", "STATUS", "NEXT RETRY", "SIZE", "PATH", "RESPONSE"];
        table(&header, rows) + &more
    })
}

fn next_retry(message: &MessageSummary) -> String {
    let due = or_dash(message.next_retry_at.as_deref().map(relative));
    if message.blocks_key { format!("{due}, blocks its key") } else { due }
}

/// Writes a message's exact body to a file, or for `-` to standard output.
pub(super) fn write_body(file: &Path, body: &[u8]) -> anyhow::Result<()> {
    if file != "-" {
        return std::fs::write(file, body).with_context(|| file.display().to_string());
    }
    if stdout().is_terminal() {
        bail!("the exact body is not written to a terminal: name a file, or use a pipe");
    }
    Ok(stdout().write_all(body)?)
}

pub(super) async fn show(id: &str, message: &str, body_to: Option<&Path>, common: &Common) -> anyhow::Result<()> {
    let detail = common.place.connect().await?.message(id, message).await?;
    let body = BASE64_STANDARD.decode(&detail.body_base64)?;
    if let Some(file) = body_to {
        write_body(file, &body)?;
        if file == "-" {
            return Ok(());
        }
    }
    common.output.print(&detail, |detail| {
        let message = &detail.summary;
        let time = |time: &String| format!("{time} ({})", relative(time));
        let about = fields([
            ("Message", Some(message.id.to_string())),
            ("Address", message.address.map(|address| address.to_string())),
            ("Place", Some(message.place())),
            ("Dead letter", message.reason.clone()),
            ("Accepted", Some(time(&message.accepted_at))),
            ("Path", Some(message.path.clone())),
            ("Sender", detail.sender.clone()),
            ("Idempotency key", detail.idempotency_key.clone()),
            ("Key hash", message.key.clone()),
            ("Attempts", Some(message.attempts.to_string())),
            ("First error", message.first_error_at.as_ref().map(time)),
            ("Last attempt", message.last_attempt_at.as_ref().map(time)),
            ("Next retry", message.next_retry_at.as_ref().map(time)),
            ("Last status", message.last_status.map(|status| status.to_string())),
            ("Response", message.excerpt.clone()),
        ]);
        let headers: String =
            detail.headers.iter().map(|(name, value)| format!("  {name}: {}\n", printable(value))).collect();
        let text = String::from_utf8_lossy(&body);
        let shown = match body_to {
            Some(path) => format!(", written to {}", path.display()),
            None => {
                let lines: String = clip(&text, MAX_BODY_SHOWN).lines().map(|line| format!("\n  {line}")).collect();
                format!(
                    ":{lines}{}",
                    if text.len() > MAX_BODY_SHOWN { "\n… use --body FILE for all of it" } else { "" }
                )
            }
        };
        format!("{about}\nHeaders:\n{headers}\nBody, {} bytes{shown}", body.len())
    })
}
