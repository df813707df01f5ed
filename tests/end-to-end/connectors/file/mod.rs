//! The file source and sink.

mod appending;
mod charsets;
mod conformance;
mod pipes;
mod quoting;
pub mod rolled;
mod source;

use weir_tests::{Finished, Project};

use crate::{PROBE, file_step, lines, numbered, project};

fn copy(source: &str, input: impl AsRef<[u8]>) -> Finished {
    file_step(source, PROBE).with("in", input).run()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn lines_are_the_same_however_the_file_was_saved() {
    for input in [
        "é\nb\n",
        "é\nb",
        "é\rb\r",
        "é\rb",
        "\u{feff}é\r\nb\r\n",
        "\né\n \t\n\nb\n\n",
    ] {
        copy("", input).exits(0).prints("é\nb\n");
    }
    let inner = copy("[fields]\nline_number = {}", "a\rb\n");
    inner.exits(0).prints("{\"line_number\":1}\n");
    copy("", utf16("é\r\nb")).exits(0).prints("é\nb\n");
    copy("charset = 'windows-1252'", b"\xe9\nb")
        .exits(0)
        .prints("é\nb\n");
    copy("skip_blank = false", "a\n\nb\n")
        .exits(0)
        .prints("a\n\nb\n");
    copy("", "").exits(0).prints("").says("read 0");
}

#[test]
fn a_file_of_many_chunks_comes_through_whole_and_in_order() {
    let mut texts = numbered(0..100_000);
    texts[50_000] = "long ".repeat(200_000);
    assert!(copy("", lines(&texts)).exits(0).stdout == lines(&texts));
    let rows: String = texts
        .iter()
        .map(|it| format!("\"{it}\",\"a\r\nb\"\r\n"))
        .collect();
    let fields = "format = 'csv'\n[fields]\nmessage = { from = 'text' }";
    assert!(copy(fields, format!("text,note\r\n{rows}")).exits(0).stdout == lines(&texts));
}

#[test]
fn a_bad_line_is_named_and_those_before_it_are_delivered() {
    let not_text = copy("", b"a\n\n\xff\nb\n").exits(1).prints("a\n");
    not_text.says("line 3: field `message` is not valid UTF-8");
    let too_long = copy("max_message_size = 3", "abc\nabcd\nb\n")
        .exits(1)
        .prints("abc\n");
    too_long.says("line 2 is longer than `max_message_size`");
    let not_json = copy(
        "format = 'jsonl'\n[fields]\na = 'integer'",
        "{\"a\":1}\n{\"a\":",
    );
    not_json
        .exits(1)
        .prints("{\"a\":1}\n")
        .says("line 2: `message` is not valid JSON");
}

const TYPED: &str = "format = 'csv'\n[fields]\nsensor = 'string'\ncelsius = 'number'";

#[test]
fn a_table_is_the_same_however_it_was_saved() {
    let expected = "{\"sensor\":\"é\",\"celsius\":1.5}\n{\"sensor\":\"b\",\"celsius\":null}\n";
    for input in [
        "sensor,celsius\né,1.5\nb,",
        "\u{feff}sensor,celsius\r\né,1.5\r\nb,\r\n",
        "sensor,celsius\ré,1.5\rb,\r",
        "sensor;celsius\né;1,5\nb;\n",
        "celsius, sensor\n1.5, é\n, b\n",
        "Pipes, \" = inches\nsensor,celsius\né,1.5\nb,\n",
        "Size, \"\nNote, \"\nsensor,celsius\né,1.5\nb,\n",
        "sep=|\nsensor|celsius\né|1.5\nb|\n",
        "Celsius\t SENSOR \n1.5\té\n\tb\n",
        "Readings, by sensor,,\n,,\n\nsensor,celsius,,\né,1.5,,\n,,,\n\n\"b\",\"\",,\n",
    ] {
        copy(TYPED, input).exits(0).prints(expected);
    }
    copy(TYPED, utf16("sensor\tcelsius\r\né\t1.5\r\nb\t\r\n"))
        .exits(0)
        .prints(expected);
}

#[test]
fn without_fields_a_table_gives_its_columns() {
    let record = "{\"a\":\"1,5\",\"b\":\"x\\ny\",\"c\":\"\"}\n";
    for input in [
        "a,b,c\n\"1,5\",\"x\ny\",\n",
        "a, b, c\n\"1,5\", \"x\ny\", \n",
        "\"a\", \"b\", \"c\"\r\n\"1,5\", \"x\ny\", \"\"",
        "Report;;\n\na;b;c\n1,5;\"x\ny\";\n",
    ] {
        copy("format = 'csv'", input).exits(0).prints(record);
    }
    let quoted = copy("format = 'csv'", "a, b\n1, \"x, y\"\n2,\" x, y\"\n");
    (quoted.exits(0)).prints("{\"a\":\"1\",\"b\":\"x, y\"}\n{\"a\":\"2\",\"b\":\" x, y\"}\n");
    let unnamed = copy("format = 'csv'", "a,b,\n1,2,3\n4,5,6\n")
        .exits(1)
        .prints("");
    unnamed.says("line 2: it has 3 cells");
    copy("format = 'csv'", "a,b\n").exits(0).prints("");
    copy(TYPED, "").exits(0).prints("");
}

#[test]
fn a_table_that_could_be_misread_is_refused_with_the_cause() {
    for (input, code, cause) in [
        (
            &b"sensor,celsius\n\"a\nb\",1\nc,1,5\n"[..],
            1,
            "line 4: it has 3 cells, and the header 2",
        ),
        (
            b"sensor,celsius\r\na,1\r\nb\r\n",
            1,
            "line 3: it has 1 cell,",
        ),
        (
            b"celsius,sensor\n1,a\n2,\"b\n3,c\n",
            1,
            "a quote on line 3 is never closed",
        ),
        (
            b"sensor;celsius\na;1,234\n",
            1,
            "set its `decimal_separator`",
        ),
        (
            b"sensor,celsius\n\xe9,1\n",
            1,
            "line 2: it is not valid UTF-8 text; set the source's `charset`",
        ),
        (b"sensor,celsius,celsius\na,1,2\n", 1, "has `celsius` twice"),
        (b"sensor,celcius\na,1\n", 2, "did you mean `celcius`?"),
    ] {
        copy(TYPED, input).exits(code).says(cause);
    }
}

#[test]
fn standard_input_flows_through_while_it_is_open() {
    for (source, header, row) in [("", "", "a,1\n"), (TYPED, "sensor,celsius\n", "a,1\n")] {
        let step = file_step(source, &format!("{PROBE}\n[batch]\nduration = '10ms'"));
        step.write("step.toml", step.read("step.toml").replace("'in'", "'-'"));
        let mut weir = step.start();
        weir.feed(header);
        for count in 1..=2 {
            weir.feed(row);
            weir.until("it arrives", |it| it.stdout().lines().count() == count);
        }
        weir.finish().exits(0).says("read 2");
    }
}

fn to_file(input: &str, sink: &str) -> Project {
    let manifest = format!(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'\n\
         [fields]\ntext = 'string'\ncount = 'integer'\n\
         [child]\n{PROBE}\n[[downstream]]\ntype = 'file'\n{sink}"
    );
    project(&manifest).with("in", input)
}

#[test]
fn a_csv_sink_appends_below_one_header_and_escapes_formulas() {
    let input = "{\"text\":\"=1+1\",\"count\":-2}\n{\"text\":\"a,\\\"b\\\"\"}";
    let step = to_file(input, "path = 'new/out.csv'");
    step.run().exits(0);
    step.run().exits(0);
    let rows = "'=1+1,-2\n\"a,\"\"b\"\"\",\n";
    assert_eq!(
        step.read("new/out.csv"),
        format!("text,count\n{rows}{rows}")
    );

    let step = step.with("new/out.csv", "text,count,more\n");
    step.run()
        .exits(1)
        .says("its header is not `text,count`")
        .says("read 0");
    let raw = to_file(
        input,
        "path = '-'\nformat = 'csv'\ndelimiter = ';'\nescape_formulas = false",
    );
    raw.run()
        .exits(0)
        .prints("text;count\n=1+1;-2\n\"a,\"\"b\"\"\";\n");
}

#[test]
fn a_line_sink_never_joins_or_splits_records() {
    let input = "{\"text\":\"one\"}\n{\"text\":\"two\\nlines\"}";
    let step = to_file(input, "path = 'out'\nbody = 'text'").with("out", "unfinished");
    step.run()
        .exits(1)
        .says("line 2: its record has a line break");
    assert_eq!(step.read("out"), "unfinished\none\n");
    let json = to_file(input, "path = '-'\nbody = 'text'\nformat = 'jsonl'");
    json.run().exits(0).prints("\"one\"\n\"two\\nlines\"\n");
}

#[test]
fn a_sink_that_cannot_work_consumes_nothing() {
    to_file("{}", "path = './in'")
        .run()
        .exits(2)
        .says("would read what it writes");
    to_file("{}", "path = 'in/below'")
        .run()
        .exits(1)
        .says("cannot write")
        .says("read 0");
}
