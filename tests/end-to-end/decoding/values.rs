//! No decoder or conversion changes a value on the way.

use weir_tests::{Finished, Project};

use super::{Field, fixture, report_step};
use crate::{PROBE, file_step};

const JSON: &str = "[decode]\nformat = 'json'";
const XML: &str = "[decode]\nformat = 'xml'";
const YAML: &str = "[decode]\nformat = 'yaml'";

#[track_caller]
fn reads(decode: &str, rule: &str, good: &[(&str, &str)], bad: &[(&str, &str)]) {
    Field { decode, rule }.reads(good, bad);
}

/// A step for one body. `keys` are appended to `[decode]`.
fn whole(format: &str, keys: &str, body: impl AsRef<[u8]>) -> Project {
    let keys = format!("format = 'whole'\n[decode]\nformat = '{format}'\n{keys}");
    let step = file_step(&keys, PROBE).with("in", body);
    step.edit("step.toml", "path = '-'", "path = '-'\nformat = 'jsonl'");
    step
}

#[track_caller]
fn gives(step: &Project, record: &str) -> Finished {
    step.run().exits(0).prints(&format!("{record}\n"))
}

#[test]
fn a_number_is_not_rounded_to_another_whole_number_or_to_zero_or_infinity() {
    let unfit = [
        "1e999",
        "-1e-999",
        "9007199254740993",
        "9007199254740993.00",
    ];
    reads(
        "",
        "from = 'message', type = 'number'",
        &[
            ("0.0e-999", "0.0"),
            ("inf", "\"inf\""),
            ("9007199254740994", "9007199254740994.0"),
            ("0.10000000000000001", "0.1"),
        ],
        &unfit.map(|it| (it, "does not fit in a double")),
    );
    let rule = "from = 'message', type = 'decimal', decimal_separator = ','";
    reads(
        "",
        rule,
        &[("1.125", "1125")],
        &[("0.125", "is not a number")],
    );
}

#[test]
fn a_json_body_is_checked_to_its_end_whichever_part_a_field_takes() {
    let decode = format!("{JSON}\nmax_depth = 2");
    let bad = [
        (r#"{"it":1,"other":tru}"#, "is not valid JSON"),
        (r#"{"it":1} {}"#, "is not valid JSON"),
        (r#"{"it":1,"other":"\q"}"#, "is not valid JSON"),
        (r#"{"it":1}}}"#, "is not valid JSON"),
        ("plain text", "is not valid JSON"),
        (r#"{"it":1,"other":[[]]}"#, "`decode.max_depth`"),
    ];
    let wide = r#"{"it":1,"a":[],"b":{},"c":"[[["}"#;
    reads(&decode, "type = 'integer'", &[(wide, "1")], &bad);
    for whole in ["from = 'message'", "from = 'message', type = 'string'"] {
        reads(&decode, whole, &[], &bad);
    }
    reads(
        &format!("{decode}\neach = ''"),
        "from = 'message'",
        &[],
        &bad,
    );
}

#[test]
fn a_member_that_has_two_values_makes_its_message_bad() {
    reads(
        JSON,
        "pointer = '/a/x'",
        &[(r#"{"a":{"x":1,"x":1},"b":1,"b":2}"#, "\"1\"")],
        &[
            (r#"{"a":{"x":1,"x":2}}"#, "has `x` twice"),
            (r#"{"a":{"x":1},"a":{"y":2}}"#, "has `a` twice"),
        ],
    );
    let each = format!("{JSON}\neach = '/all'");
    reads(&each, "", &[], &[(r#"{"all":[{}],"all":[]}"#, "twice")]);
}

#[test]
fn an_xml_name_is_not_taken_for_one_of_another_namespace() {
    let both = "<i xmlns:m='u'><m:title>Photo</m:title><title>News</title></i>";
    let alone = "<i xmlns:m='u'><m:title>Photo</m:title></i>";
    let same = "<i xmlns='u' xmlns:m='u'><title>a</title><m:title>b</m:title></i>";
    let others = "<i xmlns:m='u' xmlns:d='v'><m:title>a</m:title><d:title>b</d:title></i>";
    reads(
        XML,
        "pointer = '/title'",
        &[(both, "\"News\""), (alone, "\"Photo\"")],
        &[(same, "stands 2 times"), (others, "stands 2 times")],
    );
    reads(
        XML,
        "pointer = '/m:title'",
        &[both, alone].map(|it| (it, "\"Photo\"")),
        &[],
    );
    let phone = "<a xmlns:xsi='u'><phone type='home' xsi:type='Phone'>555</phone></a>";
    reads(XML, "pointer = '/phone/@type'", &[(phone, "\"home\"")], &[]);
    let expected = r##"{"phone":{"@type":"home","@xsi:type":"Phone","#text":"555"}}"##;
    reads(XML, "from = 'message'", &[(phone, expected)], &[]);
}

#[test]
fn an_xml_field_gets_the_whole_text_and_never_json() {
    reads(
        XML,
        "",
        &[
            (
                "<a><it>Take <b>t<i>w</i>o</b> pills</it></a>",
                "\"Take two pills\"",
            ),
            ("<a><it unit='C'> </it></a>", "\" \""),
            ("<a><it>&#10;</it></a>", "\"\\n\""),
            ("<a><it x:nil='true' unit='C'/></a>", "null"),
            ("<a><it x:nil='true'>5</it></a>", "\"5\""),
        ],
        &[
            ("<a><it><b>1</b><c>2</c></it></a>", "holds XML elements"),
            ("<a><it>1</it><it>2</it></a>", "stands 2 times"),
        ],
    );
    let nil = [("<a><b x:nil='true' unit='C'/></a>", "\"C\"")];
    let repeated = [("<a><b unit='C'/><b unit='F'/></a>", "has a list of `b`")];
    reads(XML, "pointer = '/b/@unit'", &nil, &repeated);
    let first = ["<a><b>1</b></a>", "<a><b>1</b><b>2</b></a>"];
    reads(XML, "pointer = '/b/0'", &first.map(|it| (it, "\"1\"")), &[]);
    let each = format!("{XML}\neach = '/row'");
    reads(
        &each,
        "",
        &[],
        &[("<r>Service unavailable</r>", "has no `row`")],
    );
}

#[test]
fn xml_that_reads_in_two_encodings_is_bad() {
    // In GBK these four bytes are two Chinese characters, and in UTF-8 `éé`.
    let body = b"<?xml version='1.0' encoding='GBK'?><r>\xc3\xa9\xc3\xa9</r>";
    whole("xml", "", body)
        .run()
        .exits(1)
        .says("reads both as UTF-8");
    gives(
        &whole("xml", "charset = 'gbk'", body),
        r#"{"message":"茅茅"}"#,
    );
}

#[test]
fn a_yaml_string_field_gets_the_text_that_was_written() {
    let body = "a: &a 0x00ff\nb: True\nc: .inf\nd: +.5\ne: [0o17, FALSE]\n0x10: *a\nf: ! 1.0\n\
                g: !!binary |\n  /w\n  A=\nh: {base64: YQ==}\ni: 1.\n";
    let fields = "[fields]\na = 'string'\nn = { from = 'a', type = 'integer' }\nb = 'string'\n\
        c = 'string'\nd = 'string'\ne = 'string'\n0x10 = 'string'\nf = 'json'\ng = 'binary'\n\
        h = 'string'\ni = 'json'";
    gives(
        &whole("yaml", fields, body),
        r#"{"a":"0x00ff","n":255,"b":"True","c":".inf","d":"+.5","e":"[15,false]","0x10":"0x00ff","f":"1.0","g":"/wA=","h":"{ \"base64\":\"YQ==\"}","i":1.0}"#,
    );
    let each = format!("{YAML}\neach = ''");
    reads(
        &each,
        "from = 'message', type = 'string'",
        &[("[0o17]", "\"0o17\"")],
        &[],
    );
    let pairs = [("it: {a: 0xf}", r#"{"a":"0xf"}"#)];
    reads(YAML, "type = 'pairs'", &pairs, &[]);
}

#[test]
fn a_yaml_stream_with_no_document_has_no_records() {
    for keys in ["each = ''", "each = '/items'", ""] {
        let done = whole("yaml", keys, "# nothing to report\n---\n").run();
        done.exits(0)
            .prints("")
            .says("read 1, emitted 0, filtered 1, failed 0");
    }
    let step = Field {
        decode: YAML,
        rule: "",
    }
    .step(&["it: a", "# nothing", "it: b"]);
    gives(&step, "{\"it\":\"a\"}\n{\"it\":\"b\"}");
}

#[test]
fn messagepack_keeps_the_last_year_and_tells_a_map_from_bytes() {
    let last = [
        &b"\xc7\x0c\xff\0\0\0\0"[..],
        &253_402_300_799_i64.to_be_bytes(),
    ]
    .concat();
    let body = [&b"\x82\xa1a"[..], &last, b"\xa1b\x81\xa6base64\xa4YQ=="].concat();
    gives(
        &whole("msgpack", "[fields]\na = 'timestamp'\nb = 'string'", body),
        r#"{"a":"9999-12-31T23:59:59Z","b":"{ \"base64\":\"YQ==\"}"}"#,
    );
}

#[test]
fn protobuf_keeps_the_last_year_and_is_not_read_as_another_type() {
    let step = report_step("[fields]\ntaken = {}");
    step.write("in", b"\x32\x07\x08\xff\x82\xd1\xff\xaf\x07");
    gives(&step, r#"{"taken":"9999-12-31T23:59:59Z"}"#);
    // The indices 0 and 0 are the first message inside the first.
    step.write(
        "in",
        [&b"\0\0\0\0\x07\x04\0\0"[..], &fixture("report.pb")].concat(),
    );
    step.run().exits(1).says("says `plant.Report.Reading`");
}

#[test]
fn a_binary_field_never_gets_the_base64_of_protobuf_bytes() {
    let step = report_step("[fields]\nit = { pointer = '/extra/signature', type = 'binary' }");
    step.command("check").exits(2).says("bytes or text");
}

#[test]
fn a_variable_that_does_not_fit_its_key_is_named_and_not_shown() {
    for keys in [
        "[batch]\nsize = '${SECRET}'",
        "[batch]\nduration = '1${SECRET}'",
        "[batch]\nordered = '${SECRET}'",
        "[batch]\nack = '${SECRET}'",
        "[fields]\nit = '${SECRET}'",
        "[dead_letter]\ntype = '${SECRET}'",
        "[child.allow]\ndirs = '${SECRET}'",
    ] {
        let step = file_step("", &format!("{PROBE}\n{keys}"));
        let done = step
            .variable("SECRET", "hunter`2, expected swordfish")
            .command("check");
        let done = done.exits(2).says("the value of `${SECRET}` does not fit");
        done.never_says("hunter").never_says("swordfish");
    }
}

#[test]
fn a_variable_that_names_no_zone_is_not_shown() {
    let rule = "from = 'message', type = 'timestamp', timezone = '${SECRET}'";
    let step = Field { decode: "", rule }.step(&[]);
    let done = step.variable("SECRET", "swordfish").command("check");
    let done = done.exits(2).says("unknown time zone").says("${SECRET}");
    done.never_says("swordfish");
}
