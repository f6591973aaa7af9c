//! Making sure that a stream does not exist. A server that is still starting can deny a stream that it has.

use std::time::Duration;

use tokio::time::sleep;

use crate::consumer::PullConsumer;
use crate::error::Error;
use crate::stream::Stream;
use crate::stream_info::StreamInfo;

/// A stream that is being created is denied for a moment too, so it is asked for this many times.
const TRIES: usize = 10;
const PAUSE: Duration = Duration::from_millis(100);

impl Stream {
    /// Asks the cluster's leader, which lists a stream's consumers from its own record of all streams. Listing the
    /// streams' names would tell the same, at a cost that grows with their number.
    async fn is_on_record(&self) -> Result<bool, Error> {
        match PullConsumer::names(self).await {
            Err(Error::NoStream) => Ok(false),
            names => names.map(|_| true),
        }
    }

    fn denied(&self) -> Error {
        Error::NotReady(self.name.clone())
    }

    /// Fails unless a stream that NATS has just denied really does not exist.
    pub async fn confirm_absence(&self) -> Result<(), Error> {
        if self.is_on_record().await? { Err(self.denied()) } else { Ok(()) }
    }

    /// Like [`Self::info_if_any`], for a caller that must not take a stream for absent when it is not.
    pub async fn info_unless_absent(&self) -> Result<Option<StreamInfo>, Error> {
        for _ in 0..TRIES {
            let info = self.info_if_any().await?;
            if info.is_some() || !self.is_on_record().await? {
                return Ok(info);
            }
            sleep(PAUSE).await;
        }
        Err(self.denied())
    }
}
