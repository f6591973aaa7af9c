//! `ping` and `enable`.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use waystation_api::answer_words;

use super::args::Common;
use crate::exit::Code;
use crate::offline::read;

#[derive(clap::Args)]
pub(crate) struct Ping {
    /// The destination's id
    id: String,
    /// The message's body, or - for standard input [default: {"ping":true}]
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// A header of the message; may be repeated
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// The path and query that the message stands for having been posted to [default: /]
    #[arg(long, value_name = "PATH")]
    path: Option<String>,
    #[command(flatten)]
    common: Common,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write a header as 'Name: value'")?;
    Ok((name.trim().into(), value.trim().into()))
}

/// Sends one test request, and fails unless a message would count as delivered.
pub(super) async fn ping(Ping { id, body, header, path, common }: &Ping) -> anyhow::Result<()> {
    let body_base64 = body.as_deref().map(read).transpose()?.map(|body| BASE64_STANDARD.encode(body));
    let request = waystation_api::Ping { path: path.clone(), headers: header.clone(), body_base64 };
    let done = common.place.connect().await?.ping(id, &request).await?;
    let answer = answer_words(done.status, &done.excerpt);
    common.output.print(&done, |done| format!("{} in {} ms: {answer}", done.result, done.millis))?;
    if done.is_success() { Ok(()) } else { Err(Code::Failed.because(format!("the ping of {id:?} has failed"))) }
}

pub(super) async fn enable(id: &str, common: &Common) -> anyhow::Result<()> {
    let done = common.place.connect().await?.enable(id).await?;
    common.output.print(&done, |done| match &done.disabled_at {
        None => format!("{id:?} is not disabled."),
        Some(since) => format!(
            "Enabled {id:?}. If history keeps bodies, this sends what it has missed:\n  \
             waystation resend '{}' --missing --since {since}",
            id.replace('\'', r"'\''")
        ),
    })
}
