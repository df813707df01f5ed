//! Parquet files as a source and as a lookup's table.

use std::{fs::File, ops::Range, sync::Arc};

use parquet::{
    data_type::Int64Type, file::writer::SerializedFileWriter, schema::parser::parse_message_type,
};
use weir_tests::Project;

use super::{POLL, has_printed, reading, sh};

/// Writes the columns `id` and `double`, in row groups of ten.
fn write(step: &Project, name: &str, ids: Range<i64>) {
    step.write(name, "");
    let schema = parse_message_type("message m { required int64 id; required int64 double; }");
    let (file, schema) = (
        File::create(step.path(name)).unwrap(),
        Arc::new(schema.unwrap()),
    );
    let mut writer = SerializedFileWriter::new(file, schema, Arc::default()).unwrap();
    for ids in Vec::from_iter(ids).chunks(10) {
        let mut group = writer.next_row_group().unwrap();
        for factor in [1, 2] {
            let values = Vec::from_iter(ids.iter().map(|it| it * factor));
            let mut column = group.next_column().unwrap().unwrap();
            column
                .typed::<Int64Type>()
                .write_batch(&values, None, None)
                .unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.close().unwrap();
}

fn rows(ids: Range<i64>) -> String {
    String::from_iter(ids.map(|id| format!("{{\"id\":{id},\"double\":{}}}\n", 2 * id)))
}

#[test]
fn a_dataset_resumes_at_its_row() {
    let step = reading("set", "format = 'parquet'\n[stop]\nmessages = 25");
    write(&step, "set/1/a.parquet", 0..30);
    write(&step, "set/2/a.parquet", 30..60);
    step.write("set/_metadata", "not rows");
    for ids in [0..25, 25..50, 50..60, 0..0] {
        step.run().exits(0).prints(&rows(ids));
    }
    write(&step, "set/2/a.parquet", 70..72);
    step.run().exits(0).prints(&rows(70..72));
}

#[test]
fn a_followed_folder_gives_each_file_once_it_is_whole() {
    let fields = "[fields]\nid = 'integer'\nfile_name = {}\nline_number = {}";
    let step = reading(
        "set/*.parquet",
        &format!("format = 'parquet'\n{POLL}\n{fields}"),
    );
    write(&step, "whole", 7..8);
    let mut weir = step.start();
    sh(&step, "mkdir set; head -c 50 whole >set/a.parquet");
    weir.until_logged("the step goes on with the other files");
    sh(&step, "tail -c +51 whole >>set/a.parquet");
    has_printed(
        &mut weir,
        "{\"id\":7,\"file_name\":\"a.parquet\",\"line_number\":1}\n",
    );
}

#[test]
fn a_lookup_reads_parquet_and_archives() {
    for format in ["parquet", "csv"] {
        let keys = format!(
            "format = 'jsonl'\n[fields]\nid = 'integer'\n[[lookup]]\non = {{ id = 'id' }}\n\
             fields = {{ double = 'integer' }}\nsource = {{ type = 'file', path = '{format}', format = '{format}' }}"
        );
        let step = reading("in", &keys).with("in", "{\"id\":3}\n");
        write(&step, "parquet", 0..5);
        sh(&step, "printf 'id,double\\n3,6\\n' | gzip >csv");
        step.run().exits(0).prints(&rows(3..4));
    }
}

#[test]
fn a_damaged_count_drops_no_row_unnoticed() {
    let step = reading(
        "set",
        "format = 'parquet'\n[fields]\nid = {}\nfile_name = {}",
    );
    write(&step, "whole", 100..117);
    let whole = std::fs::read(step.path("whole")).unwrap();
    // The rows of the two groups and of the file, which are stored doubled.
    let counts = (0..whole.len()).filter(|&at| [20, 14, 34].contains(&whole[at]));
    let mut names = Vec::new();
    for (at, count) in counts.flat_map(|at| [(at, 0), (at, 2)]) {
        let (name, mut damaged) = (format!("{at}-{count}"), whole.clone());
        damaged[at] = count;
        step.write(&format!("set/{name}"), damaged);
        names.push(name);
    }
    step.write("set/whole", whole);
    let read = step.run().exits(1);
    for name in names {
        let rows = read.stdout.matches(&format!("\"{name}\"")).count();
        let has_failed = read.log.contains(&format!("set/{name}`"));
        assert!(rows == 17 || has_failed, "{name} gave {rows} rows");
    }
}
