//! Fills a queue or a topic with the messages for a run.

use weir_tests::{
    Running, fresh_name,
    servers::{
        kafka::Kafka,
        rabbitmq::{AmqpClient, Rabbit},
    },
};

use crate::{measure::Usage, output::Digest, relay::Route};

/// Of every topic.
pub const PARTITIONS: usize = 6;

/// About this much of a backlog is in memory at once.
const CHUNK_BYTES: usize = 64 << 20;

pub enum Broker {
    Amqp {
        client: Box<AmqpClient>,
        uri: String,
    },
    Kafka(&'static Kafka),
}

/// The same messages for many runs. A topic is filled once, and each run reads it as a new group. A
/// queue is filled for each run.
pub struct Backlog<'a> {
    pub broker: &'a Broker,
    pub count: usize,
    pub expected: Digest,
    message: fn(usize) -> String,
    topic: Option<String>,
}

impl Broker {
    pub fn amqp() -> Self {
        let rabbit = Rabbit::shared();
        Self::Amqp {
            client: Box::new(rabbit.client()),
            uri: rabbit.uri(),
        }
    }

    pub fn kafka() -> Self {
        Self::Kafka(Kafka::for_benchmark())
    }

    /// `message` makes the message with a given id.
    pub fn backlog(&self, count: usize, message: fn(usize) -> String) -> Backlog<'_> {
        let topic = matches!(self, Self::Kafka(_)).then(|| self.create_filled(count, message));
        Backlog {
            broker: self,
            count,
            expected: Digest::expected((0..count).map(message)),
            message,
            topic,
        }
    }

    /// Creates a queue or a topic, and returns its name.
    pub fn create(&self) -> String {
        let name = fresh_name();
        match self {
            Self::Amqp { client, .. } => client.declare(&name, Default::default()),
            Self::Kafka(kafka) => kafka.create(&name, PARTITIONS as i32),
        }
        name
    }

    fn create_filled(&self, count: usize, message: fn(usize) -> String) -> String {
        let (name, chunk) = (self.create(), CHUNK_BYTES / message(0).len());
        for start in (0..count).step_by(chunk) {
            let bodies = Vec::from_iter((start..count).take(chunk).map(message));
            match self {
                Self::Amqp { client, .. } => client.fill(&name, &bodies),
                Self::Kafka(kafka) => kafka.fill(&name, &bodies),
            }
        }
        // Writing the broker's files back would otherwise disturb a timed run.
        rustix::fs::sync();
        name
    }

    pub fn delete(&self, name: &str) {
        match self {
            Self::Amqp { client, .. } => client.delete(name),
            Self::Kafka(kafka) => kafka.delete(name),
        }
    }
}

impl Backlog<'_> {
    pub fn route(&self) -> Route<'_> {
        let fill = || self.broker.create_filled(self.count, self.message);
        Route::new(self, self.topic.clone().unwrap_or_else(fill))
    }

    /// Times the program that `start` starts, and checks its results and acknowledgements.
    pub fn measure_run(&self, start: impl Fn(&Route<'_>) -> Running) -> Usage {
        let route = self.route();
        let mut running = start(&route);
        let usage = route.time_steady_part(&mut running);
        route.check_acknowledgements(running);
        route.check_results();
        usage
    }
}

impl Drop for Backlog<'_> {
    fn drop(&mut self) {
        if let Some(topic) = &self.topic {
            self.broker.delete(topic);
        }
    }
}
