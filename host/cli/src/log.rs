//! Writes each log event as one line, plain or JSON, with the step that it belongs to.

use std::fmt;

use serde_json::{Map, Value};
use tracing::{
    Event, Id, Subscriber,
    field::{Field, Visit},
    span::Attributes,
};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

use crate::console::{Console, LogFormat};

pub struct Lines {
    pub console: Console,
    pub is_terminal: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        let level = event.metadata().level().as_str().to_lowercase();
        fields.set("time", format!("{:.3}", jiff::Timestamp::now()));
        fields.set("level", level);
        for span in context.event_scope(event).into_iter().flatten() {
            let inherited = span.extensions().get().map(|Fields(all)| all.clone());
            fields.0.extend(inherited.into_iter().flatten());
        }
        event.record(&mut fields);
        self.console.line(match self.console.format {
            LogFormat::Plain => self.plain(&fields),
            LogFormat::Json => Value::Object(fields.0).to_string(),
        });
    }
}

impl Lines {
    fn plain(&self, Fields(fields): &Fields) -> String {
        let text = |name: &str| fields.get(name).and_then(Value::as_str);
        let parts = [
            text("time")
                .filter(|_| !self.is_terminal)
                .map(|it| format!("{it} ")),
            text("level").map(|it| format!("{it}: ")),
            text("step").map(|it| format!("step `{it}`: ")),
            text("child").map(|it| format!("child `{it}` printed: ")),
            text("message").map(str::to_owned),
        ];
        // A broker's words or a file's name must not start a line of their own.
        let line: String = parts.into_iter().flatten().collect();
        line.replace(char::is_control, " ")
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }
}
