//! The processes of an Apache Kafka cluster on loopback. Each is a broker and a controller.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use rustix::process::{Pid, kill_process};

use crate::{
    Daemon, Signal, certificates, eventually, free_port,
    mocks::issuer,
    servers::{PASSWORD, USER},
};

/// A user who has only the ACLs that a test creates.
pub const LIMITED_USER: &str = "limited";

/// Like [`LIMITED_USER`], but no test lets this user write to any topic.
pub const READING_USER: &str = "reading";

/// Like [`LIMITED_USER`], for a step with state.
pub const STATEFUL_USER: &str = "stateful";

/// Formats the node's storage the first time. The arguments are the `java` command.
const START_SCRIPT: &str = r#"
echo $$ >pid
test -e "$NODE/meta.properties" ||
    "$@" kafka.tools.StorageTool format -t AAAAAAAAAAAAAAAAAAAAAg -c "$NODE.properties" \
        --add-scram "SCRAM-SHA-256=[$LOGIN]" --add-scram "SCRAM-SHA-512=[$LOGIN]" || exit
exec "$@" kafka.Kafka "$NODE.properties"
"#;

#[derive(Clone, Copy)]
pub enum Listener {
    Plain,
    /// Requires a client certificate.
    Tls,
    Sasl,
    SaslTls,
    Controller,
}

const LISTENERS: [&str; 5] = [
    "PLAINTEXT",
    "SSL",
    "SASL_PLAINTEXT",
    "SASL_SSL",
    "CONTROLLER",
];

#[derive(Clone, Copy)]
pub(super) enum Tuning {
    QuickStart,
    Throughput,
}

pub(super) struct Nodes {
    /// For each node, in the order of [`LISTENERS`].
    ports: Vec<[u16; 5]>,
    running: Vec<Mutex<Option<Daemon>>>,
    tuning: Tuning,
    /// An idle process. Its folder has the nodes' data, which must outlive a node that is killed.
    storage: Daemon,
}

impl Nodes {
    pub fn new(count: usize, tuning: Tuning) -> Self {
        let folder = Daemon::folder();
        certificates::create(&certificates::openssl(), &folder);
        let identity = ["server.key", "server.pem"].map(|it| fs::read(folder.join(it)).unwrap());
        fs::write(folder.join("identity.pem"), identity.concat()).unwrap();
        fs::write(folder.join("keys.json"), issuer::key_set().to_string()).unwrap();
        let nodes = Self {
            ports: (0..count).map(|_| LISTENERS.map(|_| free_port())).collect(),
            running: (0..count).map(|_| Mutex::default()).collect(),
            tuning,
            storage: Daemon::start(Command::new("sleep").arg("infinity"), &folder),
        };
        for node in 0..count {
            let file = nodes.data(node).with_extension("properties");
            fs::write(file, nodes.settings(node)).unwrap();
            nodes.launch(node);
        }
        (0..count).for_each(|node| nodes.until_started(node));
        nodes
    }

    pub fn ports(&self, listener: Listener) -> Vec<u16> {
        self.ports.iter().map(|it| it[listener as usize]).collect()
    }

    pub fn certificates(&self) -> &Path {
        &self.storage.folder
    }

    pub fn process_id(&self, node: usize) -> u32 {
        let daemon = self.running[node].lock().unwrap();
        let id = fs::read_to_string(daemon.as_ref().unwrap().folder.join("pid"));
        id.unwrap().trim().parse().unwrap()
    }

    pub fn stop(&self, node: usize, signal: Signal) {
        let id = self.process_id(node) as i32;
        let _daemon = self.running[node].lock().unwrap().take();
        kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
        eventually("the broker has gone", || {
            !fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|it| !it.contains(") Z "))
        });
    }

    pub fn start(&self, node: usize) {
        self.launch(node);
        self.until_started(node);
    }

    pub fn data(&self, node: usize) -> PathBuf {
        self.storage.folder.join(node.to_string())
    }

    fn launch(&self, node: usize) {
        let (heap, options) = match self.tuning {
            Tuning::QuickStart => ("384m", &["-XX:TieredStopAtLevel=1"][..]),
            Tuning::Throughput => ("1g", &["-Xms1g"][..]),
        };
        let java = Daemon::java("WEIR_TEST_KAFKA", heap);
        let mut server = Command::new("sh");
        server.args(["-c", START_SCRIPT, "sh"]);
        server.arg(java.get_program()).args(java.get_args());
        server.args(options).arg("-XX:-UsePerfData");
        let keys = self.storage.folder.join("keys.json");
        let allowed = "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls";
        server.arg(format!("{allowed}=file://{}", keys.display()));
        server.env("NODE", self.data(node));
        server.env("LOGIN", format!("name={USER},password={PASSWORD}"));
        *self.running[node].lock().unwrap() = Some(Daemon::start(&server, &Daemon::folder()));
    }

    fn until_started(&self, node: usize) {
        let daemon = self.running[node].lock().unwrap();
        let daemon = daemon.as_ref().unwrap();
        daemon.until("Kafka has started", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            daemon.log().contains("Kafka Server started")
        });
    }

    fn settings(&self, node: usize) -> String {
        let voters = self.ports(Listener::Controller).into_iter().enumerate();
        let voters: Vec<_> = (voters.map(|(id, port)| format!("{id}@127.0.0.1:{port}"))).collect();
        let listeners = LISTENERS.iter().zip(self.ports[node]);
        let listeners: Vec<_> =
            (listeners.map(|(name, port)| format!("{name}://127.0.0.1:{port}"))).collect();
        let (voters, listeners) = (voters.join(","), listeners.join(","));
        let (replicas, majority) = (self.ports.len(), self.ports.len() / 2 + 1);
        let folder = self.storage.folder.display();
        let users = [USER, LIMITED_USER, READING_USER, STATEFUL_USER]
            .map(|it| format!("user_{it}=\"{PASSWORD}\""));
        let users = users.join(" ");
        let scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
        let plain = "org.apache.kafka.common.security.plain.PlainLoginModule required";
        let oauth = "org.apache.kafka.common.security.oauthbearer.OAuthBearer";
        let (issuer, audience) = (issuer::ISSUER, issuer::AUDIENCE);
        let logins = ["sasl_plaintext", "sasl_ssl"].map(|listener| {
            format!(
                "listener.name.{listener}.plain.sasl.jaas.config={plain} {users};
listener.name.{listener}.scram-sha-256.sasl.jaas.config={scram}
listener.name.{listener}.scram-sha-512.sasl.jaas.config={scram}
listener.name.{listener}.oauthbearer.sasl.jaas.config={oauth}LoginModule required;
listener.name.{listener}.oauthbearer.sasl.server.callback.handler.class={oauth}ValidatorCallbackHandler
listener.name.{listener}.oauthbearer.connections.max.reauth.ms=3600000"
            )
        });
        let logins = logins.join("\n");
        format!(
            "process.roles=broker,controller
node.id={node}
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
listeners={listeners}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
num.network.threads=2
log.dirs={folder}/{node}
log.retention.ms=-1
log.cleaner.dedupe.buffer.size=8388608
initial.broker.registration.timeout.ms=400000
group.initial.rebalance.delay.ms=0
default.replication.factor={replicas}
min.insync.replicas={majority}
offsets.topic.replication.factor={replicas}
offsets.topic.num.partitions=1
transaction.state.log.replication.factor={replicas}
transaction.state.log.min.isr={majority}
transaction.state.log.num.partitions=1
ssl.keystore.type=PEM
ssl.keystore.location={folder}/identity.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/ca.pem
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
sasl.oauthbearer.jwks.endpoint.url=file://{folder}/keys.json
sasl.oauthbearer.expected.issuer={issuer}
sasl.oauthbearer.expected.audience={audience}
sasl.oauthbearer.clock.skew.seconds=0
{logins}
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:{USER};User:CN=client
"
        )
    }
}
