//! A topic's queues, as a name server lists them.

use std::collections::HashMap;

use serde::Deserialize;
use weir_core::ConnectorError;

use super::frame::Frame;

const MASTER: &str = "0";
const READABLE: u8 = 4;
const WRITABLE: u8 = 2;
const MAX_QUEUES: u32 = 4096;
const MAX_ALL_QUEUES: u64 = 65_536;
const MAX_BROKERS: usize = 1024;
const MAX_NAME: usize = 300;

/// The order of the fields is the order in which every member of a group must sort queues.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Queue {
    pub topic: String,
    pub broker: String,
    pub id: u32,
    pub address: String,
}

#[derive(Clone, Default)]
pub(crate) struct Route {
    pub readable: Vec<Queue>,
    pub writable: Vec<Queue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RouteData {
    broker_datas: Vec<BrokerData>,
    queue_datas: Vec<QueueData>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerData {
    broker_name: String,
    broker_addrs: HashMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueueData {
    broker_name: String,
    read_queue_nums: u32,
    write_queue_nums: u32,
    perm: u8,
}

impl RouteData {
    /// Limits the route's memory, since each queue gets a copy of its broker's name and address.
    fn check_size(&self) -> Result<(), ConnectorError> {
        let names = self.queue_datas.iter().map(|it| &it.broker_name);
        let addresses = self
            .broker_datas
            .iter()
            .flat_map(|it| it.broker_addrs.values());
        let counts = (self.queue_datas.iter()).map(|it| {
            it.read_queue_nums
                .max(it.write_queue_nums)
                .clamp(1, MAX_QUEUES)
        });
        let fits = counts.map(u64::from).sum::<u64>() <= MAX_ALL_QUEUES
            && self.broker_datas.len() <= MAX_BROKERS
            && names.chain(addresses).all(|it| it.len() <= MAX_NAME);
        fits.then_some(()).ok_or_else(|| {
            ConnectorError::Permanent(format!(
                "the topic has more than {MAX_BROKERS} brokers or {MAX_ALL_QUEUES} queues, or a broker's \
                 name or address is longer than {MAX_NAME} bytes; check the name servers"
            ))
        })
    }
}

impl Route {
    /// A queue whose master is down has no address, but still counts when a group divides the
    /// queues.
    pub fn new(topic: &str, data: RouteData) -> Result<Self, ConnectorError> {
        data.check_size()?;
        let mut route = Self::default();
        for it in data.queue_datas {
            let broker = data
                .broker_datas
                .iter()
                .find(|broker| broker.broker_name == it.broker_name);
            let address = broker.and_then(|it| it.broker_addrs.get(MASTER));
            let queues = |count: u32, permission: u8| {
                let count = if it.perm & permission == 0 {
                    0
                } else {
                    count.min(MAX_QUEUES)
                };
                (0..count).map(|id| Queue {
                    topic: topic.to_owned(),
                    broker: it.broker_name.clone(),
                    id,
                    address: address.cloned().unwrap_or_default(),
                })
            };
            route.readable.extend(queues(it.read_queue_nums, READABLE));
            route
                .writable
                .extend(queues(it.write_queue_nums, WRITABLE).filter(Queue::is_up));
        }
        route.readable.sort();
        route.writable.sort();
        Ok(route)
    }
}

impl Queue {
    pub fn is_up(&self) -> bool {
        !self.address.is_empty()
    }

    pub fn request(&self, code: i32) -> Frame {
        let request = Frame::request(code).with("topic", &self.topic);
        request.with("queueId", self.id).with("bname", &self.broker)
    }

    /// Identifies the queue in checkpoints, so its form must not change.
    pub fn key(&self) -> String {
        format!("{}/{}/{}", self.topic, self.broker, self.id)
    }

    /// For logs and positions. A step's state stores it, so its form must not change.
    pub fn name(&self) -> String {
        format!("`{}` queue {} on {}", self.topic, self.id, self.broker)
    }
}

#[test]
fn a_route_limits_its_queue_count_and_name_lengths() {
    let route = |name: &str, brokers| {
        let queues = serde_json::json!({ "brokerName": name, "readQueueNums": u32::MAX, "writeQueueNums": 1, "perm": 6 });
        let data = serde_json::json!({ "brokerDatas": [], "queueDatas": vec![queues; brokers] });
        let route = Route::new("t", serde_json::from_value(data).unwrap());
        route.ok().map(|it| it.readable.len())
    };
    assert_eq!(route("b", 16), Some(65_536));
    assert_eq!(route("b", 17), None);
    assert_eq!(route(&"b".repeat(301), 1), None);
}
