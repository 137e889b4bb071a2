//! Decides which vhost of the old file is compared with which of the new, and by which version's rules.

use std::collections::BTreeSet;

use crate::input::{ROOT_VHOST, Source};
use crate::support::terminal::{self, quote};

/// A file that names no version of RabbitMQ takes the other's. Otherwise a file in git would differ from its own
/// broker's export by the defaults of two versions.
pub(super) fn share_version(old: &mut Source, new: &mut Source) {
    match (old.definitions.stated_version, new.definitions.stated_version) {
        (Some(version), None) => new.definitions.set_version(version),
        (None, Some(version)) => old.definitions.set_version(version),
        _ => {}
    }
}

/// Every vhost, unless one was `chosen`. `None` stands for the one that each file has.
pub(super) fn vhosts(old: &mut Source, new: &mut Source, chosen: bool) -> BTreeSet<Option<String>> {
    if chosen {
        return [Some(old.vhost.clone())].into();
    }
    drop_unused_root(old, new);
    drop_unused_root(new, old);
    let [old_names, new_names] = [&old, &new].map(|source| source.definitions.vhosts.keys());
    if old_names.len() == 1 && new_names.len() == 1 {
        // They belong together whatever they are called: a per-vhost export has no name at all.
        if old.vhost != new.vhost {
            terminal::note(format_args!("comparing vhost {} with vhost {}", quote(&old.vhost), quote(&new.vhost)));
        }
        return [None].into();
    }
    old_names.chain(new_names).cloned().map(Some).collect()
}

/// A broker's export lists `/` even if nobody uses it. That is no difference from a file that does not name `/`.
fn drop_unused_root(source: &mut Source, other: &Source) {
    let definitions = &mut source.definitions;
    let is_unused = definitions.vhosts.get(ROOT_VHOST).is_some_and(|root| *root == Default::default())
        && definitions.policies.iter().all(|policy| policy.vhost != ROOT_VHOST)
        && definitions.parameters.iter().all(|parameter| parameter.vhost != ROOT_VHOST);
    let other_names_it = other.definitions.vhosts.contains_key(ROOT_VHOST) && !other.definitions.is_nameless;
    if is_unused && !other_names_it && definitions.vhosts.len() > 1 {
        definitions.vhosts.remove(ROOT_VHOST);
        if let [only] = Vec::from_iter(definitions.vhosts.keys())[..] {
            source.vhost.clone_from(only);
        }
    }
}
