//! Expands the list of connectors into the two enums that serde and schemars need.

macro_rules! connectors {
    ($(
        $kind:literal => $variant:ident {
            source: $module:ident::$source:ident,
            $(sink: $sink_module:ident::$sink:ident,)?
            confined: $is_confined:literal
        },
    )*) => {
        use schemars::JsonSchema;
        use serde::Deserialize;
        use weir_manifest::{self as manifest, ConnectorConfig, Registry};

        use crate::common::{Registered, SinkConfig, SourceConfig};

        $(
            #[cfg(feature = $kind)]
            use crate::{$module::$source, $($sink_module::$sink)?};
            #[cfg(not(feature = $kind))]
            use self::left_out::{LeftOut as $source, $(LeftOut as $sink)?};
            #[cfg(all(feature = "default", not(feature = $kind)))]
            compile_error!(concat!("add \"", $kind, "\" to `default` in host/connectors/Cargo.toml"));
        )*
        #[cfg(feature = "http")]
        use crate::http::ReplyConfig;
        #[cfg(not(feature = "http"))]
        use self::left_out::LeftOut as ReplyConfig;

        /// Every connector of Weir.
        pub struct Connectors;

        impl Registry for Connectors {
            type Source = Source;
            type Target = Target;
        }

        /// Where messages come from.
        #[derive(Deserialize, JsonSchema)]
        #[schemars(tag = "type")]
        pub enum Source {
            $(#[serde(rename = $kind)] $variant(Box<$source>),)*
        }

        #[derive(Deserialize, JsonSchema)]
        #[serde(rename_all = "kebab-case", deny_unknown_fields)]
        #[schemars(tag = "type")]
        pub enum Target {
            $($(#[serde(rename = $kind)] $variant(Box<$sink>),)?)*
            Reply(Box<ReplyConfig>),
            /// Run a further child on the records.
            Child(Box<manifest::Child>),
            /// End the step.
            Abort(manifest::Abort),
            /// Drop the records.
            Discard(manifest::Discard),
        }

        impl From<Source> for ConnectorConfig {
            fn from(source: Source) -> Self {
                match source {$(
                    Source::$variant(keys) => Self::new(
                        $kind,
                        Registered::<dyn SourceConfig> { keys, is_confined: $is_confined },
                    ),
                )*}
            }
        }

        impl From<Target> for manifest::Target {
            fn from(target: Target) -> Self {
                match target {
                    $($(Target::$variant(keys) => {
                        let keys: Box<$sink> = keys;
                        let sink = Registered::<dyn SinkConfig> { keys, is_confined: $is_confined };
                        Self::Sink(sink.into_config($kind))
                    })?)*
                    Target::Reply(keys) => {
                        let sink = Registered::<dyn SinkConfig> { keys, is_confined: true };
                        Self::Sink(ConnectorConfig::new("reply", sink))
                    }
                    Target::Child(child) => Self::Child(child),
                    Target::Abort(abort) => Self::Abort(abort),
                    Target::Discard(discard) => Self::Discard(discard),
                }
            }
        }
    };
}
