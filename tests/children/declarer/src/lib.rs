//! Copies its input to the output `copy`, using the raw contract. It declares the fields in the
//! variable `READS`, such as `id:integer,name:string`, or misbehaves as that variable says. It
//! does not start without the field that `NEEDS` names.
#![cfg(target_arch = "wasm32")]

use std::{env, fs, hint::black_box};

use weir::bindings::{
    contract::{self, Emitted, Failure, Outcome, Output, Setup},
    declaration,
    records::{Batch, Field, FieldType},
};

struct Declarer;

weir::bindings::export!(Declarer with_types_in weir::bindings);
declaration::export!(Declarer with_types_in weir::bindings::declaration);

impl declaration::Guest for Declarer {
    fn input_fields() -> Option<Vec<Field>> {
        println!("asked for its fields");
        Some(match env::var("READS").ok()?.as_str() {
            "spin" => loop {
                black_box(());
            },
            "hog" => loop {
                black_box(vec![1_u8; 1 << 20].leak());
            },
            "panic" => panic!("the declarer gave up"),
            "many" => (0..4097).map(|at| field(&format!("{at}:string"))).collect(),
            "file" => vec![field(&fs::read_to_string("data/field").ok()?)],
            list => list.split(',').map(field).collect(),
        })
    }
}

fn field(text: &str) -> Field {
    let (name, kind) = text.split_once(':').unwrap();
    let type_ = match kind {
        "integer" => FieldType::Integer,
        _ => FieldType::String,
    };
    let name = name.to_owned();
    Field { name, type_ }
}

impl contract::Guest for Declarer {
    fn init(setup: Setup) -> Result<Vec<Output>, String> {
        if let Ok(needed) = env::var("NEEDS")
            && setup.input.iter().all(|it| it.name != needed)
        {
            return Err(format!("it needs the field `{needed}`"));
        }
        let (name, fields) = ("copy".to_owned(), setup.input);
        Ok(vec![Output { name, fields }])
    }

    fn transform(input: Batch) -> Result<Outcome, Failure> {
        Ok(Outcome {
            outputs: vec![Emitted {
                origins: Some((0..input.rows).collect()),
                records: input,
            }],
            refused: Vec::new(),
            stop: None,
        })
    }
}
