//! Kafka topics.

use rdkafka::Message;

use super::system::{DEAD, IN, OUT, System};
use crate::{
    Proxy, ProxyOptions, Signal, fresh_name,
    servers::kafka::{Kafka, addresses},
};

pub struct Topics<'a> {
    pub kafka: &'a Kafka,
    /// Also the group's name.
    pub prefix: String,
    proxies: Option<[Proxy; 2]>,
    /// Whether the brokers belong to this test alone, so that it may restart them.
    has_cluster: bool,
    /// The index of the sinks' proxy.
    sink_side: usize,
}

impl<'a> Topics<'a> {
    pub fn new(partitions: i32) -> Self {
        Self::on(Kafka::shared(), partitions)
    }

    pub fn behind_proxies(partitions: i32, options: &ProxyOptions) -> Self {
        Self::on(Kafka::local(), partitions).with_proxies(options)
    }

    /// On a [`Kafka::cluster`] of several brokers, behind proxies.
    pub fn replicated(cluster: &'a Kafka, partitions: i32) -> Self {
        Self {
            has_cluster: true,
            ..Self::on(cluster, partitions).with_proxies(&ProxyOptions::default())
        }
    }

    pub fn on(kafka: &'a Kafka, partitions: i32) -> Self {
        let prefix = fresh_name();
        for destination in [IN, OUT, DEAD] {
            kafka.create(&format!("{prefix}{destination}"), partitions);
        }
        Self {
            kafka,
            prefix,
            proxies: None,
            has_cluster: false,
            sink_side: 1,
        }
    }

    /// Gives the sinks the source's `brokers`, as a transaction needs.
    pub fn with_one_address(self) -> Self {
        Self {
            sink_side: 0,
            ..self
        }
    }

    fn with_proxies(mut self, options: &ProxyOptions) -> Self {
        let proxy = |()| Proxy::for_cluster(&self.kafka.ports(), Some(options.clone()));
        self.proxies = Some([(); 2].map(proxy));
        self
    }

    pub fn name(&self, destination: &str) -> String {
        format!("{}{destination}", self.prefix)
    }

    pub fn committed(&self) -> Vec<i64> {
        self.kafka.committed(&self.prefix, &self.name(IN))
    }

    fn keys(&self, side: usize) -> String {
        let proxied = self.proxies.as_ref().map(|it| addresses(&it[side].ports));
        let brokers = proxied.unwrap_or(self.kafka.brokers.clone());
        format!("type = 'kafka'\nbrokers = '{brokers}'")
    }
}

impl System for Topics<'_> {
    fn source(&self) -> String {
        format!(
            "{}\ntopics = ['{}']\ngroup = '{}'\n\
             properties.session.timeout.ms = 6000\nproperties.auto.commit.interval.ms = 20",
            self.keys(0),
            self.name(IN),
            self.prefix
        )
    }

    fn sink(&self, destination: &str) -> String {
        format!(
            "{}\ntopic = '{}'",
            self.keys(self.sink_side),
            self.name(destination)
        )
    }

    fn put(&self, destination: &str, messages: &[Vec<u8>]) {
        self.kafka.fill(&self.name(destination), messages);
    }

    fn received(&self, destination: &str) -> Vec<Vec<u8>> {
        let records = self.kafka.read(&self.name(destination));
        records
            .iter()
            .map(|it| it.payload().unwrap().to_vec())
            .collect()
    }

    fn count(&self, destination: &str) -> usize {
        self.kafka.count(&self.name(destination))
    }

    fn proxies(&self) -> Option<&[Proxy; 2]> {
        self.proxies.as_ref()
    }

    /// `KILL` kills the leader of a source partition. Any other signal causes a rolling restart.
    fn restart(&self, signal: Signal) -> bool {
        match self.has_cluster {
            true if signal == Signal::KILL => self.kafka.fail_over(&self.name(IN)),
            true => self.kafka.rolling_restart(),
            false => {}
        }
        self.has_cluster
    }
}
