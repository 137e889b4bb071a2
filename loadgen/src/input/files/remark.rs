//! What reading manifests has to warn of. `check` reports each remark as a finding, and other commands print it.

use std::fmt;

use super::Place;

/// A reason why the cluster may differ from the topology that was read.
pub struct Remark {
    pub rule: RemarkRule,
    pub place: Place,
    pub text: String,
}

impl Remark {
    pub(super) fn new(rule: RemarkRule, place: Place, text: String) -> Self {
        Self { rule, place, text }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.place, self.text, self.rule.remedy())
    }
}

#[derive(Clone, Copy)]
pub enum RemarkRule {
    PatchesNotApplied,
    ResourceNamedTwice,
    SeveralClusters,
    UnknownField,
    UnknownKind,
}

impl RemarkRule {
    pub const ALL: [Self; 5] = [
        Self::PatchesNotApplied,
        Self::ResourceNamedTwice,
        Self::SeveralClusters,
        Self::UnknownField,
        Self::UnknownKind,
    ];

    /// Scripts depend on these names.
    pub fn name(self) -> &'static str {
        match self {
            Self::PatchesNotApplied => "patches-not-applied",
            Self::ResourceNamedTwice => "resource-named-twice",
            Self::SeveralClusters => "several-clusters",
            Self::UnknownField => "unknown-field",
            Self::UnknownKind => "unknown-kind",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::PatchesNotApplied => "pass what `kustomize build` prints",
            Self::ResourceNamedTwice => {
                "give each resource its own \"metadata.name\", or pass one environment at a time"
            }
            Self::SeveralClusters => "pass the manifests of one cluster at a time",
            Self::UnknownField => "correct the field's name or its indentation, or remove it",
            Self::UnknownKind => "correct its \"kind\", or remove it",
        }
    }
}
