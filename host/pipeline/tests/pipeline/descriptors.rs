//! Descriptor sets that the library would panic on, or never finish.

use prost_reflect::{
    prost::Message,
    prost_types::{FileDescriptorProto, FileDescriptorSet, field_descriptor_proto::Type},
};
use weir_manifest::Document;
use weir_pipeline::StepOutcome;

use crate::harness::*;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{FIXTURES}/{name}")).unwrap()
}

/// Runs the sample message through a step with this descriptor set.
async fn run(set: Vec<u8>) -> Result<StepOutcome, String> {
    let text = format!(
        "[source]\ntype = 'file'\n[child]\ncomponent = 'own'\n{OUT}{DEAD}\
         [decode]\nformat = 'protobuf'\ndescriptor_set = 'set'\nmessage_type = 'plant.Report'"
    );
    let mut manifest = Document::new("step.toml", text)
        .parse::<crate::registry::Fakes>(&|_| None)
        .unwrap();
    manifest.decode.as_mut().unwrap().descriptor_set =
        Some(weir_manifest::SchemaFile::with_content("set", set));
    let harness = Harness::new([fixture("report.pb")]);
    let step = harness.plan_manifest(manifest).await;
    let step = step.map_err(|it| it.to_string())?;
    Ok((step.run(tokio::runtime::Handle::current(), Default::default())).await)
}

#[tokio::test(start_paused = true)]
async fn an_unusable_descriptor_set_is_refused_by_name() {
    type Change = fn(&mut FileDescriptorProto);
    let changes: [(Change, &str); 4] = [
        (
            |it| it.syntax = Some("editions".into()),
            "editions cannot be read",
        ),
        (
            |it| (it.dependency[0], it.public_dependency) = (it.name().into(), vec![0]),
            "`import public`",
        ),
        (
            |it| it.message_type[0].nested_type[1].field[0].set_type(Type::Double),
            "CountsEntry` is no map",
        ),
        (
            |it| it.message_type[0].nested_type[1].field.truncate(1),
            "CountsEntry` is no map",
        ),
    ];
    let changed = |change: Change| {
        let mut set = FileDescriptorSet::decode(&fixture("report.binpb")[..]).unwrap();
        change(set.file.last_mut().unwrap());
        run(set.encode_to_vec())
    };
    for (change, expected) in changes {
        let problem = changed(change).await.unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }
    let reexporting = changed(|it| it.public_dependency = vec![0, 1]).await;
    assert!(matches!(reexporting, Ok(StepOutcome::Clean(_))));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_descriptor_set_is_refused_or_runs() {
    let (mut random, sound) = (fastrand::Rng::with_seed(8), fixture("report.binpb"));
    let mut refused = 0;
    for _ in 0..400 {
        let mut set = sound.clone();
        set[random.usize(sound.len() / 2..sound.len())] = random.u8(..20);
        match run(set).await {
            Ok(ending) => assert!(matches!(ending, StepOutcome::Clean(_)), "{ending:?}"),
            Err(_) => refused += 1,
        }
    }
    assert!((1..400).contains(&refused));
}
