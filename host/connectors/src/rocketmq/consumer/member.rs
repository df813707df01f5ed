//! One member of a consumer group: its state, and which of the topic's brokers are down.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use serde::Deserialize;
use weir_core::{ConnectorError, GapReporter, PositionStore, ReadOptions, lock};

use super::{
    partitions::Partitions,
    position::{Assignment, QueueProgress},
    subscription::{ALL_TAGS, Subscription, id_suffix},
};
use crate::{
    common::net::with_timeout,
    rocketmq::{
        client::{
            cluster::RETRY_PREFIX,
            frame::Frame,
            route::{Queue, Route},
            rpc::{Client, SUCCESS, json},
        },
        config::Model,
    },
};

const UNREGISTER: i32 = 35;
const LIST_MEMBERS: i32 = 38;

/// A general error, which is also the response for a group without members.
const SYSTEM_ERROR: i32 = 1;

/// How long one broker may delay work that also involves other brokers.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct GroupMember {
    pub client: Client,
    pub subscription: Subscription,
    pub id: String,
    /// When the member subscribed, which brokers use as the subscription's version.
    pub version: i64,
    pub progress: Arc<Mutex<QueueProgress>>,
    /// The member's queues. A queue has no assignment until its start offset is known.
    pub queues: Mutex<HashMap<Queue, Option<Arc<Assignment>>>>,
    /// Offsets that an operator has reset, until reading resumes from them.
    pub resets: Mutex<HashMap<Queue, i64>>,
    pub partitions: Partitions,
    pub gaps: GapReporter,
    pub positions: PositionStore,
    /// By address, whether each of the topic's brokers has failed since it last answered.
    is_down: Mutex<HashMap<String, bool>>,
}

impl GroupMember {
    pub fn new(
        client: Client,
        subscription: Subscription,
        progress: Arc<Mutex<QueueProgress>>,
        options: &ReadOptions,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: client.cluster.new_client_id() + &id_suffix(&client.cluster.topic, &subscription),
            version: jiff::Timestamp::now().as_millisecond(),
            client,
            subscription,
            progress,
            queues: Mutex::default(),
            resets: Mutex::default(),
            partitions: Partitions::default(),
            gaps: options.gaps.clone(),
            positions: options.positions.clone(),
            is_down: Mutex::default(),
        })
    }

    pub fn is_clustering(&self) -> bool {
        self.subscription.model == Model::Clustering
    }

    /// The topic where brokers put the messages that the group's members send back.
    pub fn retry_topic(&self) -> String {
        format!("{RETRY_PREFIX}{}", self.subscription.group)
    }

    /// The tag expression to subscribe to `topic` with.
    pub fn expression(&self, topic: &str) -> String {
        match Vec::from_iter(self.subscription.tags.iter().cloned()) {
            tags if tags.is_empty() || topic != self.client.cluster.topic => ALL_TAGS.to_owned(),
            tags => tags.join("||"),
        }
    }

    /// Remembers the brokers in the topic's `route`, and returns their addresses.
    pub fn find_brokers(&self, route: &Route) -> BTreeSet<String> {
        let queues = route.readable.iter().filter(|it| it.is_up());
        let brokers = BTreeSet::from_iter(queues.map(|it| it.address.clone()));
        let mut is_down = lock(&self.is_down);
        is_down.retain(|it, _| brokers.contains(it));
        for address in &brokers {
            is_down.entry(address.clone()).or_default();
        }
        brokers
    }

    pub fn mark_up(&self, address: &str) {
        if lock(&self.is_down)
            .get_mut(address)
            .is_some_and(std::mem::take)
        {
            tracing::info!("the broker at {address} answers again");
        }
    }

    /// Marks a broker as down. Returns the error only if it is not transient, or if every broker is
    /// down.
    pub fn mark_down(&self, address: &str, error: ConnectorError) -> Result<(), ConnectorError> {
        let mut is_down = lock(&self.is_down);
        let was_down = (is_down.get_mut(address)).is_none_or(|it| std::mem::replace(it, true));
        if !matches!(error, ConnectorError::Transient(_)) || is_down.values().all(|&it| it) {
            return Err(error);
        }
        if !was_down {
            tracing::warn!("{error}; reading on from the other brokers");
        }
        Ok(())
    }

    pub fn has_broker_down(&self) -> bool {
        lock(&self.is_down).values().any(|&it| it)
    }

    pub async fn limit_if_down<T>(
        &self,
        address: &str,
        call: impl Future<Output = Result<T, ConnectorError>>,
    ) -> Result<T, ConnectorError> {
        let is_down = lock(&self.is_down).get(address) == Some(&true);
        match is_down {
            true => with_timeout(address, SHORT_TIMEOUT, call).await,
            false => call.await,
        }
    }

    /// Calls the brokers concurrently. Returns the responses of those that work, and at least one.
    pub async fn call_each<'a, T, F: Future<Output = Result<T, ConnectorError>>>(
        &self,
        brokers: &'a BTreeSet<String>,
        request: impl Fn(&'a str) -> F,
    ) -> Result<Vec<(&'a str, T)>, ConnectorError> {
        let mut calls = Vec::new();
        for address in brokers {
            calls.push(self.limit_if_down(address, request(address)));
        }
        let (mut responses, mut errors) = (Vec::new(), Vec::new());
        for (address, response) in brokers.iter().zip(join_all(calls).await) {
            match response {
                Ok(response) => {
                    self.mark_up(address);
                    responses.push((address.as_str(), response));
                }
                Err(error) => errors.push((address, error)),
            }
        }
        for (address, error) in errors {
            self.mark_down(address, error)?;
        }
        match responses.is_empty() {
            true => Err(ConnectorError::Transient(
                "none of the topic's brokers can be read".to_owned(),
            )),
            false => Ok(responses),
        }
    }

    /// The client IDs that a broker has for the group.
    pub async fn members_at(&self, address: &str) -> Result<Vec<String>, ConnectorError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Members {
            consumer_id_list: Vec<String>,
        }

        let call = (self.client).call_expecting(
            address,
            self.request(LIST_MEMBERS),
            &[SYSTEM_ERROR],
            Duration::ZERO,
        );
        match call.await? {
            response if response.code == SUCCESS => {
                Ok(json::<Members>(&response)?.consumer_id_list)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The offset below which every message of the queue is settled.
    pub fn settled_offset(&self, queue: &Queue) -> Option<i64> {
        let progress = lock(&self.progress);
        progress.settled.get(&queue.key()).map(|it| it.next())
    }

    pub fn request(&self, code: i32) -> Frame {
        Frame::request(code).with("consumerGroup", &self.subscription.group)
    }

    /// Leaves the group. Errors are ignored, because a broker also notices the closed connection.
    pub async fn leave(&self) {
        let brokers = Vec::from_iter(lock(&self.is_down).keys().cloned());
        let request = self.request(UNREGISTER).with("clientID", &self.id);
        let leaving = brokers.iter().map(|address| {
            let call = self.client.call(address, request.clone());
            with_timeout(address, SHORT_TIMEOUT, call)
        });
        join_all(leaving).await;
    }
}
