//! Schemas and registries under `weir serve`.

use serde_json::json;
use weir_tests::{eventually, free_port, host::Host, mocks::schema_registry::MockRegistry};

use super::{avro_text, manifest, reading_schema, whole};
use crate::project;

#[test]
fn a_tenant_reaches_only_its_own_files_and_registries() {
    let (registry, other) = (MockRegistry::default(), MockRegistry::default());
    let sink_address = format!("127.0.0.1:{}", free_port());
    let keys = format!(
        "connect = ['127.0.0.1:{}', '{sink_address}']",
        registry.server.port
    );
    let host = Host::start(project("").with_tenants("", &[("acme", &keys)]));
    let (project, schema) = (&host.project, reading_schema(&[]));
    project.write(
        "acme/in",
        [registry.add("s", "AVRO", &schema), avro_text("a")].concat(),
    );
    project.write("secret.avsc", schema.to_string());
    std::os::unix::fs::symlink("../secret.avsc", project.path("acme/link.avsc")).unwrap();
    let deploy = |decode: &str, sink: &str| {
        project.write(
            "step.toml",
            manifest(&whole("in", &format!("format = 'avro'\n{decode}")), sink),
        );
        host.command("deploy step.toml --tenant acme")
    };
    let (file, socket) = (
        "type = 'file'\npath = 'out.avro'",
        format!(
            "type = 'socket'\nconnect = '{sink_address}'\nframing = 'length'\nformat = 'avro'\nschema.subject = 's'"
        ),
    );
    let foreign = format!("registry = '{}'", other.url());
    let secure = registry.url().replace("http:", "https:");
    let foreign_authority = format!("registry = {{ url = '{secure}', tls.ca = '../secret.avsc' }}");
    for (decode, sink, cause) in [
        (
            "schema = 'link.avsc'",
            file,
            "leads out of the tenant's folder",
        ),
        (
            "",
            &format!("{file}\nschema = 'link.avsc'"),
            "leads out of the tenant's folder",
        ),
        (&foreign, file, "the tenant may not connect to"),
        (
            "",
            &format!("{socket}\n{foreign}"),
            "the tenant may not connect to",
        ),
        (&foreign_authority, file, "leads out of the tenant's folder"),
        (
            "",
            &format!("{socket}\n{foreign_authority}"),
            "leads out of the tenant's folder",
        ),
    ] {
        deploy(decode, sink).exits(2).says(cause);
    }
    assert_eq!(other.server.requests("").len(), 0);

    // A deployment brings its schema files, and a change of one restarts the step.
    project.write("reader.avsc", schema.to_string());
    project.write("writer.avsc", schema.to_string());
    let decode = format!("registry = '{}'\nschema = 'reader.avsc'", registry.url());
    deploy(
        &decode,
        &format!("{file}\nschema = {{ file = 'writer.avsc' }}"),
    )
    .exits(0);
    eventually("the record is written", || {
        project.read("acme/out.avro").contains("\x02\x04\x02a")
    });
    let site = json!({"name": "site", "type": "string", "default": ""});
    project.write("acme/writer.avsc", reading_schema(&[site]).to_string());
    host.until("acme/step", "reason", "with this sink's schema");
}
