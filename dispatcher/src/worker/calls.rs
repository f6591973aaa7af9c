//! A session's calls to NATS: it starts them, and brings back their answers.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use waystation_cluster::control::Responder;
use waystation_cluster::{Lease, Purge};
use waystation_history::Recorder;
use waystation_jetstream::{Pull, PullEnd};
use waystation_message::{Lane, Queue};
use waystation_queue::{
    Consumer, ConsumerEvent, Cursor, Inventory, MessageHandle, MessageStore, QueueError, Queues, StoredMessage,
};

use super::storage::Storage;
use crate::schedule::{Event, Id, KeySearch, Settlement};

/// What comes back from NATS.
pub(super) enum Reply {
    /// An answer that goes to the schedule as it is.
    Event(Event),
    PullEnded(Lane, Result<PullEnd, QueueError>),
    Resting(Lane),
    Scanned(Inventory),
    /// The message that a `cancel` command names has been read, or was not found.
    ToCancel(MessageHandle, Option<StoredMessage>),
    /// The same, for a command to retry one message.
    ToRetry(Option<StoredMessage>, Responder),
    /// A cancellation has been made to last, or that has failed.
    Cancelled(MessageHandle, Result<(), QueueError>),
    /// A purge has deleted this many messages.
    Purged(u64),
    /// A call has failed, and is being tried again.
    Failed(QueueError),
}

/// The pulls, reads and moves under way.
pub(super) struct Calls {
    storage: Arc<Storage>,
    store: MessageStore,
    lease: Lease,
    /// A consumer for each lane that has been pulled.
    consumers: [Option<Consumer>; 2],
    under_way: FuturesUnordered<BoxFuture<'static, Reply>>,
    /// The consumers run in their own tasks and reply through this channel. So does a call that has failed.
    /// An empty channel has room for 32 replies, so they are boxed.
    sender: mpsc::UnboundedSender<Box<Reply>>,
    replies: mpsc::UnboundedReceiver<Box<Reply>>,
}

impl Calls {
    /// Starts the durable lane's consumer at once, which shuts out a former owner's.
    pub(super) fn new(destination: &str, queues: &Queues, lease: &Lease, history: &Recorder) -> Self {
        let (sender, replies) = mpsc::unbounded_channel();
        let failures = sender.clone();
        let on_failure = Box::new(move |error| _ = failures.send(Box::new(Reply::Failed(error))));
        let storage = Storage::new(destination, queues, lease, history, on_failure);
        let mut calls = Self {
            store: storage.store().clone(),
            storage: Arc::new(storage),
            lease: lease.clone(),
            consumers: [None, None],
            under_way: FuturesUnordered::new(),
            sender,
            replies,
        };
        calls.consumer(Lane::Durable);
        calls
    }

    pub(super) fn storage(&self) -> &Storage {
        &self.storage
    }

    pub(super) fn pull(&mut self, lane: Lane, pull: Pull) {
        self.consumer(lane).pull(pull);
    }

    /// Wakes the consumer of each lane in which a scan has found messages.
    pub(super) fn wake(&self, inventory: &Inventory) {
        for (consumer, has_messages) in self.consumers.iter().zip([inventory.has_durable, inventory.has_once]) {
            if let Some(consumer) = consumer.as_ref().filter(|_| has_messages) {
                consumer.wake();
            }
        }
    }

    pub(super) fn reload(&mut self, id: Id, handle: MessageHandle) {
        self.ask(|storage| async move { Event::Reloaded(id, storage.reload(handle).await) });
    }

    pub(super) fn read_step(&mut self, step: usize, from: Cursor) {
        self.ask(|storage| async move { Event::StepRead(step, storage.read_step(step, from).await) });
    }

    pub(super) fn read_key(&mut self, key: u128, search: KeySearch) {
        self.ask(|storage| async move { Event::KeyRead(key, storage.read_key(key, search).await) });
    }

    pub(super) fn read_ahead(&mut self, from: Cursor) {
        self.ask(|storage| async move { Event::ReadAhead(storage.read_ahead(from).await) });
    }

    pub(super) fn settle(&mut self, id: Id, settlement: Settlement) {
        self.ask(|storage| async move { Event::Settled(id, storage.settle(settlement).await) });
    }

    pub(super) fn confirm_cancel(&mut self, handle: MessageHandle) {
        self.start(|storage| async move { Reply::Cancelled(handle, storage.confirm_cancel().await) });
    }

    pub(super) fn purge(&mut self, purge: Purge) {
        self.start(|storage| async move { Reply::Purged(storage.purge(&purge).await) });
    }

    pub(super) fn find_to_cancel(&mut self, handle: MessageHandle) {
        self.start(|storage| async move { Reply::ToCancel(handle, storage.find(handle).await) });
    }

    pub(super) fn find_to_retry(&mut self, handle: MessageHandle, responder: Responder) {
        self.start(|storage| async move { Reply::ToRetry(storage.find(handle).await, responder) });
    }

    pub(super) fn scan(&mut self) {
        self.start(|storage| async move { Reply::Scanned(storage.scan().await) });
    }

    /// The first scan of an ordered destination, which must see all of a former owner's moves that will ever land.
    pub(super) fn fence_and_scan(&mut self) {
        self.start(|storage| async move {
            storage.fence().await;
            Reply::Scanned(storage.scan().await)
        });
    }

    /// Starts a call whose answer goes to the schedule.
    fn ask<F>(&mut self, call: impl FnOnce(Arc<Storage>) -> F)
    where
        F: Future<Output = Event> + Send + 'static,
    {
        self.start(|storage| call(storage).map(Reply::Event));
    }

    fn start<F>(&mut self, call: impl FnOnce(Arc<Storage>) -> F)
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        self.under_way.push(Box::pin(call(self.storage.clone())));
    }

    /// Drops the calls under way. One that is no longer polled could hold a lock for ever.
    pub(super) fn abandon(&mut self) {
        self.under_way.clear();
    }

    /// Waits for the next reply.
    pub(super) async fn next(&mut self) -> Option<Reply> {
        tokio::select! {
            biased;
            Some(reply) = self.under_way.next() => Some(reply),
            reply = self.replies.recv() => reply.map(|reply| *reply),
        }
    }

    /// The next reply, if one has come.
    pub(super) fn try_next(&mut self) -> Option<Reply> {
        self.under_way.next().now_or_never().flatten().or_else(|| self.replies.try_recv().ok().map(|reply| *reply))
    }

    fn consumer(&mut self, lane: Lane) -> &Consumer {
        self.consumers[lane as usize].get_or_insert_with(|| {
            let sender = self.sender.clone();
            let lease = self.lease.clone();
            Consumer::start(
                &self.store,
                lane,
                move || lease.is_held(),
                move |event| {
                    let reply = match event {
                        ConsumerEvent::Record(record) => {
                            Reply::Event(Event::Claimed(lane, StoredMessage::new(Queue::Queue, record)))
                        }
                        ConsumerEvent::Resting => Reply::Resting(lane),
                        ConsumerEvent::Ended(end) => Reply::PullEnded(lane, end),
                    };
                    // The channel is closed only once the session has ended.
                    _ = sender.send(Box::new(reply));
                },
            )
        })
    }
}
