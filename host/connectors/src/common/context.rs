//! What a connector is told about the step that it is built for.

use weir_core::{Folder, records::Field};
use weir_manifest::{Endpoint, Manifest};

/// The step that a connector is built for, and what that step is allowed to reach.
#[derive(Clone, Copy)]
pub struct BuildContext<'a> {
    pub step: &'a str,
    pub tenant: Option<&'a str>,
    /// Every file that the manifest names is opened through this.
    pub folder: &'a Folder,
    /// The only addresses that a tenant may connect to. `None` for a step that is not a tenant's.
    pub connect: Option<&'a [Endpoint]>,
    /// The only addresses that a tenant may listen at, likewise.
    pub listen: Option<&'a [Endpoint]>,
    pub manifest: &'a Manifest,
    /// For a source: the fields that the child declares, if the manifest has no `[fields]`.
    pub declared: Option<&'a [Field]>,
    /// The source's position is saved between runs.
    pub has_checkpoint: bool,
    /// False if the source is built only for its fields, as in a redrive. It need not exist then.
    pub will_read_source: bool,
    /// False in a redrive that must not replace newer records with its old ones.
    pub may_overwrite: bool,
}

impl<'a> BuildContext<'a> {
    /// For a trusted step without a checkpoint.
    pub fn new(step: &'a str, folder: &'a Folder, manifest: &'a Manifest) -> Self {
        Self {
            step,
            folder,
            tenant: None,
            connect: None,
            listen: None,
            manifest,
            declared: None,
            has_checkpoint: false,
            will_read_source: true,
            may_overwrite: true,
        }
    }

    /// Whether the step is a tenant's, and so must not use the host's identity, files or streams.
    ///
    /// The server sets all three of these together. Any one counts, so that a context that is only
    /// partly filled in is still confined.
    pub(crate) fn is_tenant(self) -> bool {
        self.tenant.is_some() || self.connect.is_some() || self.folder.is_confined()
    }

    /// The names of the source's fields that the child's input and the step's keys may come from.
    pub(crate) fn input_origins(self) -> impl Iterator<Item = &'a str> {
        let rules = self.manifest.fields.iter();
        let origins = rules.map(|(name, rule)| rule.origin(name, self.manifest.body()));
        let declared = self.declared.into_iter().flatten();
        let declared = declared.map(|it| it.name.as_str());
        let declared = declared.filter(|name| !self.manifest.is_looked_up(name));
        origins.chain(declared).chain(self.manifest.key_fields())
    }

    /// The step's name at a broker. It includes the tenant, since two may use the same name.
    pub(crate) fn full_name(self) -> String {
        let tenant = self.tenant.map(|tenant| format!("{tenant}."));
        tenant.unwrap_or_default() + self.step
    }
}
