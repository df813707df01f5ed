//! Which queues are this member's. No coordinator assigns them: each member sorts the queues and
//! the members, and takes its own share.

use std::collections::BTreeSet;

use serde_json::json;
use weir_core::{ConnectorError, lock};
use weir_manifest::Start;

use super::{member::GroupMember, subscription::parse_tags};
use crate::rocketmq::client::{
    frame::Frame,
    protocol::{HEARTBEAT, java_hash},
    route::{Queue, Route},
};

impl GroupMember {
    /// Like [`Self::rebalance`], for a member that has read nothing yet. It also checks that the
    /// other members have the same subscription.
    pub async fn join(&self) -> Result<BTreeSet<Queue>, ConnectorError> {
        let (route, members) = self.send_heartbeats().await?;
        self.compare_ids(&members)?;
        self.own_queues(route, members).await
    }

    /// Sends heartbeats, and works out this member's queues as the Java client does.
    pub async fn rebalance(&self) -> Result<BTreeSet<Queue>, ConnectorError> {
        let (route, members) = self.send_heartbeats().await?;
        self.own_queues(route, members).await
    }

    /// Sends heartbeats. Returns the topic's route, and the members that the first working broker
    /// lists.
    async fn send_heartbeats(&self) -> Result<(Route, Vec<String>), ConnectorError> {
        let route = self.client.topic_route().await?;
        let brokers = self.find_brokers(&route);
        let responses = self
            .call_each(&brokers, |it| self.send_heartbeat(it))
            .await?;
        let members = responses.into_iter().next().map(|it| it.1);
        Ok((route, members.unwrap_or_default()))
    }

    async fn send_heartbeat(&self, address: &str) -> Result<Vec<String>, ConnectorError> {
        // Detached, because a broker that handles a heartbeat after its connection has closed keeps
        // the member, and its share of the queues, for two minutes.
        self.client.call_detached(address, self.heartbeat()).await?;
        self.members_at(address).await
    }

    async fn own_queues(
        &self,
        route: Route,
        mut members: Vec<String>,
    ) -> Result<BTreeSet<Queue>, ConnectorError> {
        let mut topics = vec![route.readable];
        if self.is_clustering() {
            members.sort();
            let retries = self.client.route(&self.retry_topic()).await?;
            topics.extend(retries.map(|it| it.readable));
        } else {
            members = vec![self.id.clone()];
        }
        let index = members.iter().position(|it| *it == self.id);
        let index = index.ok_or_else(|| {
            ConnectorError::Transient(format!(
                "the broker does not list this consumer in group `{}`; create the group, or check `group`",
                self.subscription.group
            ))
        })?;
        let mut own = Vec::new();
        for all in topics {
            let share = share(all.len(), members.len(), index);
            for (at, queue) in all.into_iter().enumerate() {
                if !share.contains(&at) {
                    lock(&self.resets).remove(&queue);
                    lock(&self.progress).revoked.insert(queue.key());
                } else {
                    own.push(queue);
                }
            }
        }
        self.partitions.set_own(&own);
        Ok(own.into_iter().filter(Queue::is_up).collect())
    }

    fn heartbeat(&self) -> Frame {
        let topics = [
            Some(self.client.cluster.topic.clone()),
            self.is_clustering().then(|| self.retry_topic()),
        ];
        let subscriptions = topics.into_iter().flatten().map(|topic| {
            let (expression, version) = (self.expression(&topic), self.version);
            let tags = parse_tags(&expression);
            json!({
                "classFilterMode": false,
                "topic": topic,
                "subString": expression,
                "codeSet": Vec::from_iter(tags.iter().map(|it| java_hash(it))),
                "tagsSet": tags,
                "subVersion": version,
                "expressionType": "TAG",
            })
        });
        let consumer = json!({
            "groupName": self.subscription.group,
            "consumeType": "CONSUME_PASSIVELY",
            "messageModel": self.subscription.model_name(),
            "consumeFromWhere": match self.subscription.start {
                Start::Earliest => "CONSUME_FROM_FIRST_OFFSET",
                Start::Latest => "CONSUME_FROM_LAST_OFFSET",
            },
            "subscriptionDataSet": Vec::from_iter(subscriptions),
            "unitMode": false,
        });
        let body =
            json!({ "clientID": self.id, "producerDataSet": [], "consumerDataSet": [consumer] });
        Frame::request(HEARTBEAT).with_body(body.to_string())
    }
}

/// The range of queues for the member at `index`. The first members each take one of the remainder.
fn share(queues: usize, members: usize, index: usize) -> std::ops::Range<usize> {
    let start = |index: usize| index * (queues / members) + index.min(queues % members);
    start(index)..start(index + 1)
}

#[test]
fn queues_are_divided_and_tags_hashed_as_in_java() {
    assert_eq!([0, 1, 2].map(|it| share(8, 3, it)), [0..3, 3..6, 6..8]);
    assert_eq!([0, 1, 2].map(|it| share(2, 3, it)), [0..1, 1..2, 2..2]);
    assert_eq!(
        ["TagA", "polygenelubricants"].map(java_hash),
        [2_598_919, i32::MIN]
    );
}
